/**
 * Each code has a module of scripts. In a `faulty_` one the docstring matches the message, and
 * `# here` marks the line, with `verified` if the fix must be. A `healthy_` one must be clean,
 * or unchecked if its docstring says that "nothing" can be compared.
 * An `unexplained_` one raises for some other reason, and must not be given a finding.
 */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { FINDING_CODES } from '../../extension/model/finding-codes';
import { referenceKernels } from '../../kernels/reference';
import { scratchFolder } from '../support/files';
import { captureOfFork, type Fork } from '../support/forks';
import { runInForks } from './run';

const here = import.meta.dirname;
const scratch = scratchFolder();
afterAll(scratch.remove);

/** No script can get these. test/cli/kernel-tests.test.ts has kernels that do. */
const OF_SWEEPS = ['out-of-bounds', 'kernel-crash'];
const CODES = FINDING_CODES.filter((code) => !OF_SWEEPS.includes(code));
/** Their scripts differ in how attention is written or where it runs, and not in the fault. */
const KINDS = ['forms', 'libraries', 'replacements', 'other_device'];
const MODULES = [...CODES.map((code) => code.replaceAll('-', '_')), ...KINDS];
let ran: Record<string, Fork> = {};
let errors = '';

beforeAll(async () => {
  ({ ran, errors } = await runInForks(MODULES, scratch.path, 2));
});

async function reportOf(name: string) {
  const capture = captureOfFork(scratch.path, name, ran[name]);
  // Time stands still, so that every head is compared, unless there are tens of thousands.
  const now = name.startsWith('launch_limit') ? () => performance.now() : () => 0;
  const options = { kernels: referenceKernels, now, budgetMs: 1 };
  return (await diagnose(capture, options)).report;
}

describe.each(MODULES)('%s', (module) => {
  const source = readFileSync(join(here, `${module}.py`), 'utf8');
  const variants = [
    ...source.matchAll(/^def ((faulty|healthy|unexplained)_\w+)\(\):\n((?: .*\n|\n)*)/gm),
  ];

  test('has both kinds of script', () => {
    expect(variants.map((match) => match[2])).toEqual(
      expect.arrayContaining(['faulty', 'healthy']),
    );
  });

  test.each(variants.map((match) => [match[1], match] as const))('%s', async (name, match) => {
    const { findings, problem, verdict, coverage } = await reportOf(`${module}.${name}`);
    if (match[2] === 'unexplained') {
      expect([findings, problem?.code]).toEqual([[], 'script-failed']);
      return;
    }
    const [, docstring = ''] = /"""(.*)"""/.exec(match[3]) ?? [];
    if (docstring === 'nothing') {
      expect([verdict, findings, problem?.code]).toEqual(['unchecked', [], 'not-compared']);
      return;
    }
    expect(problem, problem && errors.slice(-3000)).toBeUndefined();
    if (match[2] === 'healthy') {
      expect([verdict, findings.map(({ line, message }) => `${line}: ${message}`)]).toEqual([
        'clean',
        [],
      ]);
      if (KINDS.includes(module)) {
        const skipped = coverage.sites.filter(
          ({ compared }) => compared !== (docstring || 'gradients'),
        );
        expect(skipped).toEqual([]);
        // Whatever was left out has a reason.
        if (docstring) expect(coverage.sites.map((each) => each.skipped)).not.toContainEqual([]);
      }
      return;
    }
    const marker = /# here(, verified)?/.exec(match[0])!;
    const [, code = module.replaceAll('_', '-'), message] = /^(?:([a-z-]+): )?(.*)/.exec(
      docstring,
    )!;
    expect(findings.map((each) => [each.code, each.line, each.fix.verified, each.message])).toEqual(
      [
        [
          code,
          source.slice(0, match.index + marker.index).split('\n').length,
          Boolean(marker[1]),
          expect.stringMatching(new RegExp(message.replaceAll('\\\\', '\\'))),
        ],
      ],
    );
  });
});
