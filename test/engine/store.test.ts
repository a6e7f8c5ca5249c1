import { type ChildProcess, execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { basename, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import * as fs from 'node:fs';
import { buildSync } from 'esbuild';
import { afterAll, afterEach, expect, test, vi } from 'vitest';
import { writeManifest } from '../../extension/capture/folder';
import { EngineClient } from '../../extension/engine/client';
import { createCaptureFolder, storedRuns } from '../../extension/engine/store/folders';
import { BYTES_KEPT, CAPTURES_KEPT, deleteStored } from '../../extension/engine/store/pruning';
import { removeOrphansIn } from '../../extension/engine/store/set-aside-folder';
import { ROOT, scratchFolder, writeFiles } from '../support/files';

const scratch = scratchFolder();
const started: ChildProcess[] = [];
afterAll(scratch.remove);
afterEach(() => {
  vi.useRealTimers();
  for (const child of started.splice(0)) child.kill();
});

/** Makes a folder for each destination, every one at an agreed instant, and stays alive. */
const CHECKER = join(scratch.path, 'checker.cjs');
buildSync({
  bundle: true,
  platform: 'node',
  outfile: CHECKER,
  stdin: {
    resolveDir: ROOT,
    contents: `
      import { createCaptureFolder } from './extension/engine/store/folders';

      process.on('message', ({ destinations, at }) => process.send(destinations.map((each, turn) => {
        while (Date.now() < at + 10 * turn);
        try {
          return { folder: createCaptureFolder(each) };
        } catch (error) {
          return { refusal: error.problem.message };
        }
      })));
      process.send('ready');`,
  },
});

async function checksAtOnce(count: number, destinations: object[]) {
  const children = Array.from({ length: count }, () => fork(CHECKER, { execArgv: [] }));
  started.push(...children);
  await Promise.all(children.map((child) => once(child, 'message')));
  const at = Date.now() + 50;
  for (const child of children) child.send({ destinations, at });
  const replies = await Promise.all(children.map((child) => once(child, 'message')));
  const outcomes: { folder?: string; refusal?: string }[] = replies.flatMap(([each]) => each);
  return { children, outcomes };
}

const newStore = () => join(fs.mkdtempSync(join(scratch.path, 'cache')), 'captures');

function fill(store: string, count = CAPTURES_KEPT + 1): string[] {
  if (!vi.isFakeTimers()) vi.useFakeTimers({ toFake: ['Date'] });
  return Array.from({ length: count }, () => {
    vi.advanceTimersByTime(1000);
    return createCaptureFolder({ store });
  });
}

/** Sparse, so that it takes no room. */
function weigh(folder: string, bytes: number): void {
  fs.mkdirSync(join(folder, 'processes', '1'), { recursive: true });
  const file = join(folder, 'processes', '1', 'call-0-0.safetensors');
  fs.writeFileSync(file, '');
  fs.truncateSync(file, bytes);
}

test('the newest captures that fit the byte budget stay', () => {
  const store = newStore();
  const made = fill(store, 4);
  [0.1, 0.4, 0.4, 0.4].forEach((share, at) => weigh(made[at], share * BYTES_KEPT));
  fill(store, 1);
  expect(made.map(fs.existsSync)).toEqual([true, false, true, true]);
});

test("a command's last capture outlasts other checks, and the very last any size", () => {
  const store = newStore();
  const checkOf = (script: string) => {
    const [folder] = fill(store, 1);
    writeManifest(folder, { command: ['python', script], cwd: '' });
    return folder;
  };
  const [older, before] = [checkOf('a.py'), checkOf('a.py')];
  const others = Array.from({ length: 2 * CAPTURES_KEPT }, () => checkOf('b.py'));
  weigh(others.at(-1)!, 2 * BYTES_KEPT);
  expect([older, before, others[0]].map(fs.existsSync)).toEqual([false, true, false]);
  const after = checkOf('b.py');
  expect(
    storedRuns(store)
      .map(({ capture }) => capture)
      .slice(0, 2),
  ).toEqual([after, others.at(-1)]);
});

test('a capture stays for as long as the process that writes it lives', async () => {
  const store = newStore();
  const { children, outcomes } = await checksAtOnce(1, [{ store }]);
  const folder = outcomes[0].folder!;
  weigh(folder, 2 * BYTES_KEPT);
  fill(store);
  expect(fs.existsSync(folder)).toBe(true);
  children[0].kill('SIGKILL');
  await once(children[0], 'exit');
  fill(store, 1);
  expect(fs.existsSync(folder)).toBe(false);
});

test("another machine's capture stays until it has ended, or has been silent for a month", () => {
  const store = newStore();
  const [running, ended] = fill(store, 2);
  for (const folder of [running, ended]) {
    const ticket = { name: basename(folder), machine: 'node17', pid: process.pid };
    fs.writeFileSync(join(folder, '.prunable'), JSON.stringify(ticket));
  }
  writeManifest(running, { command: [], cwd: '' });
  writeManifest(ended, { command: [], cwd: '', exit: { code: 0, signal: null } });
  fill(store);
  expect([running, ended].map(fs.existsSync)).toEqual([true, false]);
  vi.advanceTimersByTime(31 * 24 * 3600 * 1000);
  fill(store, 1);
  expect(fs.existsSync(running)).toBe(false);
});

test('a capture that another process is still writing is not deleted', async () => {
  const { outcomes } = await checksAtOnce(1, [{ store: newStore() }]);
  const folder = outcomes[0].folder!;
  expect(deleteStored(folder)).toMatch(/still be running/);
  writeManifest(folder, { command: [], cwd: '', exit: { code: 0, signal: null } });
  expect([deleteStored(folder), fs.existsSync(folder)]).toEqual([undefined, false]);
});

test('what the user renamed or placed stays, even under a name like those of the store', () => {
  const store = newStore();
  const [first, outer, untouched] = fill(store, 3);
  const renamed = first.replace(/.{6}$/, 'keepme');
  fs.renameSync(first, renamed);
  const placed = [join(store, '20000101T000000000Z-abcdef'), join(outer, 'inner')].map((folder) =>
    createCaptureFolder({ folder }),
  );
  fill(store);
  expect([renamed, ...placed, untouched].map(fs.existsSync)).toEqual([true, true, true, false]);
});

test('a capture stays if the user has put anything in it', () => {
  const store = newStore();
  const names = ['repro/repro.py', 'report.html', '.notes', 'processes/1/mine.safetensors'];
  const made = fill(store, names.length + 1);
  for (const folder of made) weigh(folder, 1);
  [...names, '.DS_Store'].forEach((name, at) => writeFiles(made[at], { [name]: '' }));
  fill(store);
  expect(made.map(fs.existsSync)).toEqual([...names.map(() => true), false]);
  expect(names.every((name, at) => fs.existsSync(join(made[at], name)))).toBe(true);
});

test('a capture stays for as long as a client may read it', async () => {
  const store = newStore();
  const [reported, one, other, drawn, unread] = fill(store, 5);
  const client = new EngineClient({
    dist: scratch.path,
    node: process.execPath,
    output: { onText() {} },
  });
  const asked = Promise.allSettled([
    client.request('report', { capture: reported, roots: [] }),
    client.request('compare', { runs: [one, other], roots: [] }),
    client.request('layout', { source: { capture: drawn }, layout: 0 }),
  ]);
  fill(store);
  const read = [reported, one, other, drawn];
  expect([...read, unread].map(fs.existsSync)).toEqual([true, true, true, true, false]);
  await client.stop();
  await asked;
  fill(store, 1);
  expect(read.filter(fs.existsSync)).toEqual([]);
});

/** As a check that has ended leaves it. */
function setAside(capture: string, bytes = 1, folder = `${capture}.set-aside`): string {
  weigh(join(folder, 'files'), bytes);
  return writeFiles(folder, { capture });
}

test('what was set aside stays if the user has put anything in it', async () => {
  const store = newStore();
  const folders = fill(store, 3).map((capture) => setAside(capture));
  await setTimeout(20);
  const notes = ['notes.txt', 'files/processes/notes.txt'];
  notes.forEach((name, at) => writeFiles(folders[at], { [name]: '' }));
  fill(store);
  expect(folders.map(fs.existsSync)).toEqual([true, true, false]);
  expect(notes.every((name, at) => fs.existsSync(join(folders[at], name)))).toBe(true);
});

test('what was set aside goes once its capture is renamed or deleted', () => {
  const store = newStore();
  const captures = fill(store, 4);
  const folders = captures.map((capture) => setAside(capture));
  writeFiles(folders[2], { 'notes.txt': '' });
  fs.renameSync(captures[0], join(store, 'kept'));
  for (const capture of captures.slice(1, 3)) fs.rmSync(capture, { recursive: true });
  fill(store, 1);
  expect(folders.map(fs.existsSync)).toEqual([false, false, true, true]);
});

test('copies that lie apart from their capture go a day after it has', () => {
  const parent = newStore();
  const captures = fill(newStore(), 2);
  const folders = captures.map((each, at) => setAside(each, 1, join(parent, `${at}.set-aside`)));
  writeFiles(captures[0], { 'set-aside.jsonl': `${JSON.stringify({ folder: folders[0] })}\n` });
  removeOrphansIn(parent);
  expect(folders.map(fs.existsSync)).toEqual([true, true]);
  vi.advanceTimersByTime(25 * 3600 * 1000);
  removeOrphansIn(parent);
  expect(folders.map(fs.existsSync)).toEqual([true, false]);
});

test('what was set aside counts with its capture, and goes with it', () => {
  const store = newStore();
  const [light, heavy] = fill(store, 2);
  setAside(light);
  setAside(heavy, 2 * BYTES_KEPT);
  fill(store, 1);
  const left = [light, heavy].flatMap((folder) => [folder, `${folder}.set-aside`]);
  expect(left.map(fs.existsSync)).toEqual([true, true, false, false]);
});

test('checks that start together each get a folder, while all of them prune', async () => {
  const store = newStore();
  const old = await checksAtOnce(1, Array(5).fill({ store }));
  for (const { folder } of old.outcomes) weigh(folder!, 2 * BYTES_KEPT);
  old.children[0].kill();
  await once(old.children[0], 'exit');
  const { outcomes } = await checksAtOnce(CAPTURES_KEPT + 2, [{ store }]);
  expect(outcomes.map(({ folder }) => folder).sort()).toEqual(
    fs.readdirSync(store).map((name) => join(store, name)),
  );
});

test('of checks that start together with the same --out, one gets it', async () => {
  const parent = newStore();
  const folders = Array.from({ length: 50 }, (_, turn) => join(parent, String(turn)));
  const { outcomes } = await checksAtOnce(
    3,
    folders.map((folder) => ({ folder })),
  );
  expect(outcomes.flatMap(({ folder }) => folder ?? []).sort()).toEqual(folders.sort());
  expect(outcomes.filter(({ refusal }) => refusal?.endsWith('not empty.'))).toHaveLength(100);
});

test('captures are private to the user, and hidden from git', () => {
  const store = newStore();
  const repository = join(store, '..');
  fs.mkdirSync(join(repository, 'existing'), { mode: 0o755 });
  const folders = [
    createCaptureFolder({ store }),
    ...['existing', 'new'].map((name) => createCaptureFolder({ folder: join(repository, name) })),
  ];
  for (const folder of folders) weigh(folder, 1);
  for (const folder of [store, ...folders]) expect(fs.statSync(folder).mode & 0o777).toBe(0o700);
  fs.writeFileSync(join(repository, 'train.py'), '');
  const git = (...args: string[]) => String(execFileSync('git', args, { cwd: repository }));
  git('init', '--quiet');
  expect(git('status', '--porcelain')).toBe('?? train.py\n');
});
