/** Sweeps a Triton kernel with each planted fault, and right kernels, for the default time each. */
import { execFileSync, spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Report } from '../../extension/protocol/report';
import { mistakesIn, plant, PLANTED } from '../kernel-tests/planted';
import { fromEnvironment, ROOT, scratchFolder } from '../support/files';

const python = fromEnvironment('ATTNSCOPE_PYTHON');
const scratch = scratchFolder();

function sweep(target: string): Report {
  const args = [join(ROOT, 'dist', 'cli.js'), 'test', '--json', '--python', python];
  const { stdout } = spawnSync(process.execPath, [...args, ...process.argv.slice(2), target], {
    encoding: 'utf8',
  });
  return JSON.parse(stdout);
}

const counts = ({ coverage, kernel, problem }: Report) =>
  problem?.message ??
  `${coverage.passed} passed, ${coverage.failed} failed, ${coverage.refused} refused; ` +
    `${kernel!.overheadMs.toFixed(1)} ms of overhead an input`;

let right = 0;
for (const [name, planted] of Object.entries(PLANTED)) {
  const file = join(scratch.path, 'planted.py');
  writeFileSync(file, plant(planted).source);
  const report = sweep(`${file}:FlashAttention`);
  const mistakes = mistakesIn(report.findings, planted);
  right += Number(mistakes.length === 0);
  console.log(`${name}: ${mistakes.join(', ') || 'right'} (${counts(report)})`);
  for (const { title } of report.findings) console.log(`  ${title}`);
}
console.log(
  `Of ${Object.keys(PLANTED).length} faults, ${right} get one finding with the right rule.\n`,
);

const own = (target: string) => join(ROOT, 'test', 'kernel-tests', 'kernels', target);
const where = 'import importlib.util as u; print(u.find_spec("fla").submodule_search_locations[0])';
const fla = execFileSync(python, ['-c', where], { encoding: 'utf8' }).trim();
for (const target of [
  own('flash.py:FlashAttention'),
  own('right.py:math_backend'),
  own('right.py:flash_backend'),
  join(fla, 'ops', 'attn', 'parallel.py:parallel_attn'),
]) {
  const report = sweep(target);
  console.log(`${target.split(':').at(-1)}: ${report.verdict} (${counts(report)})`);
}
scratch.remove();
