/** ATTNSCOPE_FUZZ=100000 runs that many rounds. A round's number is its seed. */
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { writeManifest } from '../../extension/capture/folder';
import { ROOT, scratchFolder, writeFiles } from '../support/files';
import { exercise } from './fuzz/exercise';
import { fuzz } from './fuzz/fuzz';
import { CONTROLS, MARKUP } from './fuzz/hostile';
import { eventsOf, filesOf, slotsOf, withEvents } from './fuzz/mutations';

const ROUNDS = Number(process.env.ATTNSCOPE_FUZZ ?? 300);
const scratch = scratchFolder();
afterAll(scratch.remove);

function compiledRun(name: string): string {
  const events = readFileSync(join(ROOT, 'test', 'tiles', 'recorded', `${name}.jsonl`));
  const folder = writeFiles(join(scratch.path, name), { 'processes/1/events.jsonl': events });
  writeManifest(folder, { command: ['python'], cwd: '.', exit: { code: 1, signal: null } });
  return folder;
}

const fixtures = join(import.meta.dirname, 'fixtures');
const seeds = [
  join(fixtures, 'format-1'),
  join(fixtures, 'format-1-watch'),
  join(fixtures, 'format-2'),
  join(fixtures, 'format-2-watch'),
  ...readdirSync(join(fixtures, 'seeds')).map((name) => join(fixtures, 'seeds', name)),
  ...['2.10.0-sm_89-256-model', '2.14.1-sm_89-256-alone', '2.6.0-sm_80-128-model'].map(compiledRun),
];

test('a damaged capture is diagnosed and drawn, or refused', { timeout: 0 }, async () => {
  const faults: string[] = [];
  const job = { seeds, folder: join(scratch.path, 'round'), first: 0, end: ROUNDS };
  const { opened, refused } = await fuzz(job, (fault) => faults.push(fault));
  expect(faults).toEqual([]);
  expect(opened + refused).toBe(ROUNDS);
  expect(Math.min(opened, refused)).toBeGreaterThan(ROUNDS / 5);
});

test('names neither drive the terminal nor forge a line in it', async () => {
  let shown = 0;
  for (const [at, seed] of seeds.entries()) {
    const files = filesOf(seed);
    const events = eventsOf(files);
    for (const [holder, key] of slotsOf(events)) {
      const isName = ['module', 'text', 'operation', 'message', 'type'].includes(key);
      if ((isName || (key === 'file' && 'line' in holder)) && typeof holder[key] === 'string')
        holder[key] += MARKUP + CONTROLS;
    }
    const folder = writeFiles(join(scratch.path, `names-${at}`), withEvents(files, events));
    const { text } = await exercise(folder, 'a100');
    expect(text).not.toMatch(/[^\P{Cc}\n]|\p{Bidi_Control}|\u2028|^\s*forged/mu);
    shown += Number(text.includes(MARKUP));
  }
  expect(shown).toBe(seeds.length);
});
