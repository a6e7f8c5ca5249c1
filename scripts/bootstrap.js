// @ts-check
// Runs scripts/<task>.ts after `npm ci`, if that is due. Plain JavaScript, as nothing is installed yet.
import { spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, readFileSync } from 'node:fs';

const LOCK = 'package-lock.json';
const INSTALLED_LOCK = 'node_modules/.installed-lock.json';

/** @param {import('node:child_process').SpawnSyncReturns<Buffer>} result */
function exitOnFailure({ status }) {
  if (status !== 0) process.exit(status ?? 1);
}

if (!existsSync(INSTALLED_LOCK) || !readFileSync(INSTALLED_LOCK).equals(readFileSync(LOCK))) {
  exitOnFailure(spawnSync('npm ci --include=dev', { shell: true, stdio: 'inherit' }));
  copyFileSync(LOCK, INSTALLED_LOCK);
}
const [task, ...args] = process.argv.slice(2);
exitOnFailure(
  spawnSync(process.execPath, ['--import', 'tsx', `scripts/${task}.ts`, ...args], {
    stdio: 'inherit',
  }),
);
