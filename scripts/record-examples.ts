/** `npm run record-examples`: the walkthrough's captures, with no path of this machine, and its pictures. */
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join, sep } from 'node:path';
import { readManifest, writeManifest } from '../extension/capture/folder';
import { EXAMPLES } from '../extension/editor/captures/examples';
import { forBrowserTests } from './tools/installed';
import { ensurePython } from './tools/python';
import { ROOT, run } from './tools/run';

await import('./build');
const python = ensurePython();

for (const { script, recordedFor, gpu = recordedFor } of EXAMPLES) {
  const [source, capture] = [`examples/${script}.py`, join(ROOT, 'examples', 'recorded', script)];
  rmSync(capture, { recursive: true, force: true });
  const options = ['--python', python, '--out', capture, ...(gpu ? ['--gpu', gpu] : [])];
  const args = ['dist/cli.js', 'check', ...options, source];
  if (spawnSync(process.execPath, args, { stdio: 'inherit' }).status === 2)
    throw new Error(`${source} could not be checked.`);

  rmSync(join(capture, '.gitignore'));
  // These list paths of this machine.
  for (const name of ['sources.jsonl', 'set-aside.jsonl'])
    rmSync(join(capture, name), { force: true });
  const [pid] = readdirSync(join(capture, 'processes'));
  renameSync(join(capture, 'processes', pid), join(capture, 'processes', '1'));
  writeManifest(capture, {
    command: ['python', source],
    cwd: '.',
    exit: readManifest(capture).exit,
  });
  const log = join(capture, 'processes', '1', 'events.jsonl');
  const text = readFileSync(log, 'utf8').replaceAll(python, 'python');
  writeFileSync(log, text.replaceAll(ROOT + sep, '').replace(/(?<![\w.])\/(?:[\w.-]+\/)+/g, ''));
}
run(process.execPath, ['--import', 'tsx', 'test/take-pictures.ts'], {
  env: { ...(await forBrowserTests()), ATTNSCOPE_PYTHON: python },
});
