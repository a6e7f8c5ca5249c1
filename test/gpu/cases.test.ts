/** The cases of `npm test`, moved to CUDA, where other kernels run them. */
import { describe, test } from 'vitest';
import { caseFile, listCases } from '../support/files';
import { alarmsOf, checkSource, onCuda } from './runs';

/** Their faults, or their stand-in kernels, exist on a CPU alone. */
const CPU_ONLY = ['bias-alignment-xformers', 'tabular-flex'];

describe.concurrent.each(listCases().filter((name) => !CPU_ONLY.includes(name)))('%s', (name) => {
  const label = JSON.parse(caseFile(`${name}/case.json`));
  const run = (script: string) =>
    checkSource(`case ${name} ${script}`, onCuda(caseFile(`${name}/${script}`)));

  if (label.cause) {
    test(`bug.py is named ${label.cause}`, async ({ expect }) => {
      const { findings } = (await run('bug.py')).report;
      expect(findings.map(({ code }) => code)).toEqual([label.cause]);
      expect(label.lines).toContain(findings[0].line);
    });
  }

  test('fixed.py raises no alarm', async ({ expect }) => {
    const { status, report } = await run('fixed.py');
    expect([status, report.findings], alarmsOf(report).join()).toEqual([label.exit ?? 0, []]);
  });
});
