/**
 * Records the fixtures of the newest format, with no paths of this machine. Not for one that has
 * been released. After a build: ATTNSCOPE_PYTHON=... npx tsx test/capture/record-fixtures.ts
 */
import { spawnSync } from 'node:child_process';
import { cpSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromEnvironment, ROOT, scratchFolder } from '../support/files';

const NAME = 'format-2';
const fixtures = join(import.meta.dirname, 'fixtures');
const python = fromEnvironment('ATTNSCOPE_PYTHON');

for (const [command, name] of [
  ['check', NAME],
  ['watch', `${NAME}-watch`],
]) {
  const scratch = scratchFolder('attnscope-fixture-');
  const [cwd, out, fixture] = [
    join(scratch.path, 'project'),
    join(scratch.path, name),
    join(fixtures, name),
  ];
  cpSync(join(fixtures, `${NAME}.py`), join(cwd, `${NAME}.py`));
  const args = [command, '--python', python, '--out', out, `${NAME}.py`];
  spawnSync(process.execPath, [join(ROOT, 'dist', 'cli.js'), ...args], { cwd, stdio: 'inherit' });
  const [pid] = readdirSync(join(out, 'processes'));
  renameSync(join(out, 'processes', pid), join(out, 'processes', '1'));
  rmSync(join(out, '.gitignore'));
  for (const file of readdirSync(out, { recursive: true, encoding: 'utf8' })) {
    if (!/\.jsonl?$/.test(file)) continue;
    const text = readFileSync(join(out, file), 'utf8')
      .replaceAll(python, 'python')
      .replaceAll(scratch.path, '')
      .replace(/"\/[^"]*\/(attnscope-\w+)"/, '"/tmp/$1"')
      .replace(`"${pid}":`, '"1":');
    writeFileSync(join(out, file), text);
  }
  rmSync(fixture, { recursive: true });
  cpSync(out, fixture, { recursive: true });
  scratch.remove();
}
