/** The cases of `npm test`, moved to CUDA, where other kernels run them. */
import { describe, test } from 'vitest';
import { caseFile, listCases } from '../support/files';
import { alarmsOf, checkSource, onCuda } from './runs';

const CPU_ONLY = [
  // A stand-in kernel, and a fault, that exist on a CPU alone.
  ...['bias-alignment-xformers', 'tabular-flex'],
  // With CUDA's random numbers it does not go NaN.
  'citation-graph',
  // Its backward makes a mask, and the default device does not hold in backward.
  'healthy-tiled-kernel',
];
/** What bug.py is named where CUDA's kernels meet it otherwise. */
const ON_CUDA: Record<string, string[]> = {
  // The efficient backend takes finfo.min for -inf, and gives such a row zeros.
  'chat-left-padding': [],
  'nested-narrow': ['no-derivative'],
};

describe.concurrent.each(listCases().filter((name) => !CPU_ONLY.includes(name)))('%s', (name) => {
  const label = JSON.parse(caseFile(`${name}/case.json`));
  const run = (script: string) =>
    checkSource(`case ${name} ${script}`, onCuda(caseFile(`${name}/${script}`)));

  if (label.cause) {
    const codes = ON_CUDA[name] ?? [label.cause];
    test(`bug.py is named [${codes}]`, async ({ expect }) => {
      const { findings } = (await run('bug.py')).report;
      expect(findings.map(({ code }) => code)).toEqual(codes);
      for (const { line } of findings) expect(label.lines).toContain(line);
    });
  }

  test('fixed.py raises no alarm', async ({ expect }) => {
    const { status, report } = await run('fixed.py');
    expect([status, report.findings], alarmsOf(report).join()).toEqual([label.exit ?? 0, []]);
  });
});
