/**
 * `npm run test:releases [-- VERSION...]`: runs the probe's tests on the oldest supported PyTorch and
 * on the newest that pip offers, or on those named, and shows the tests whose outcomes differ.
 */
import { execFileSync, spawnSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { forProbeTests } from './tools/probe-tests';
import { ensureOldestPython, ensurePython, ensureWheel, OLDEST_TORCH } from './tools/python';
import { announce, TOOLS } from './tools/run';

type Outcomes = Record<string, string>;

function newestVersion(): string {
  const listing = execFileSync(ensurePython(), ['-m', 'pip', 'index', 'versions', 'torch']);
  const version = /^torch \((.+)\)/.exec(listing.toString())?.[1];
  if (!version) throw new Error('pip lists no release of torch.');
  return version;
}

function outcomesOn(version: string): Outcomes {
  const python = version === OLDEST_TORCH ? ensureOldestPython() : ensureWheel(version);
  const file = join(TOOLS, `outcomes-${version}.json`);
  rmSync(file, { force: true });
  announce(`PyTorch ${version}`);
  spawnSync(python, ['-m', 'pytest', '-q', '--tb=short', '--continue-on-collection-errors'], {
    stdio: 'inherit',
    env: { ...forProbeTests(python), ATTNSCOPE_OUTCOMES: file, OMP_WAIT_POLICY: 'passive' },
  });
  return JSON.parse(readFileSync(file, 'utf8')) as Outcomes;
}

const named = process.argv.slice(2);
const versions = named.length > 0 ? named : [OLDEST_TORCH, newestVersion()];
const runs = versions.map(outcomesOn);
const tests = [...new Set(runs.flatMap((each) => Object.keys(each)))];
const changed = tests.filter((test) => runs.some((each) => each[test] !== 'passed'));
announce(
  `${tests.length - changed.length} of ${tests.length} tests pass on ${versions.join(' and ')}`,
);
for (const test of changed) {
  console.log(test);
  for (const [at, version] of versions.entries())
    console.log(`  ${version}: ${runs[at][test] ?? 'did not run'}`);
}
if (runs.some((each) => Object.values(each).some((outcome) => outcome.startsWith('failed'))))
  process.exitCode = 1;
