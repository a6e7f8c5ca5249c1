/** Compares ports of two pretrained models with transformers' own: right, and with faults planted. */
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { EngineClient } from '../../extension/engine/client';
import { causesOf } from '../../extension/text/comparison';
import { casesOf, expectedOf, type Family, foundIn, portWith } from '../ports/planted';
import { fromEnvironment, ROOT, scratchFolder } from '../support/files';
import { forkingPython } from '../support/forking/interpreter';

const MODELS: [Family, string][] = [
  ['llama', 'HuggingFaceTB/SmolLM2-135M-Instruct'],
  ['gpt2', 'openai-community/gpt2'],
];

const python = fromEnvironment('ATTNSCOPE_PYTHON');
const scratch = scratchFolder();
const cwd = (process.env.ATTNSCOPE_FORKS = scratch.path);
const quick = forkingPython(python, cwd);
const dist = join(ROOT, 'dist');
const engine = new EngineClient({ dist, node: process.execPath, output: { onText: () => {} } });
const table: Record<string, Record<string, number>> = {};

for (const [family, model] of MODELS) {
  const [weights, reference] = [join(cwd, `${family}.pt`), join(cwd, family)];
  const script = [join(ROOT, 'test', 'ports', 'reference.py'), model, weights];
  const check = ['check', '--write', '--python', python, '--out', reference, ...script];
  execFileSync(process.execPath, [join(dist, 'cli.js'), ...check], {
    env: { ...process.env, PYTHONPATH: fromEnvironment('ATTNSCOPE_TRANSFORMERS') },
    stdio: 'ignore',
  });
  for (const [kind, cases] of Object.entries(casesOf(family))) {
    const row = (table[`${family} ${kind}`] = {
      cases: cases.length,
      first: 0,
      all: 0,
      verified: 0,
      wronglyVerified: 0,
    });
    for (const { name, edits } of cases) {
      const port = portWith(family, edits, weights);
      writeFileSync(join(cwd, 'port.py'), port.source);
      const target = { python: quick, script: 'port.py', args: [] };
      const runs = [reference, { target, cwd, destination: { store: join(cwd, 'store') } }];
      const { comparison } = await engine.request('compare', { runs, roots: [] });
      const [found, expected] = [foundIn(comparison), expectedOf(edits, port)];
      const causes = comparison.first ? causesOf(comparison.first) : [];
      const isRight = found.toSorted().join() === expected.toSorted().join();
      const isQuiet = comparison.verdict === 'same' && expected.length === 0;
      row.first += Number(isQuiet || (expected.length > 0 && found[0] === expected[0]));
      row.all += Number(isQuiet || (expected.length > 0 && isRight));
      row.verified += Number(causes.at(0)?.verified === true);
      row.wronglyVerified += causes.filter(
        ({ code, verified }) => verified && edits.every((each) => each.code !== code),
      ).length;
      console.log(
        `${family}, ${name}: ${isRight ? '' : `EXPECTED ${expected} AND FOUND ${found}. `}${comparison.title}`,
      );
    }
  }
}
console.log(
  '`first`: the first fault is named with its line, or a right port agrees. `all`: every fault is.',
);
console.table(table);
await engine.stop();
scratch.remove();
