/** Holds the rules to what PyPI's builds answered. test/backends/record.ts asks them again. */
import { describe, expect, test } from 'vitest';
import { TORCH_CHECKED } from '../../extension/model/backends/rules/torch-shared';
import { XFORMERS_CHECKED } from '../../extension/model/backends/rules/xformers-shared';
import { compare } from './answers';
import { loadRecording, type Survey, SURVEYS } from './recording';

describe.each(Object.keys(SURVEYS) as Survey[])('%s', (check) => {
  const { library, device } = SURVEYS[check];
  const { questions, releases } = loadRecording(check);

  test('the recorded releases span those that the table is sure of', () => {
    const ends = [releases[0], releases.at(-1)!].map(({ version }) =>
      version.replace(/(\+|\.post).*/, ''),
    );
    expect([ends]).toEqual(library === 'torch' ? TORCH_CHECKED : XFORMERS_CHECKED);
  });

  test.each(releases)('$version', (answers) => {
    const result = compare(library, questions, answers, { onCpu: device === 'cpu' });
    expect(result.disagreements.slice(0, 3)).toEqual([]);
    expect(result.compared).toBeGreaterThan(3 * questions.length);
    expect(result.unknown / result.compared).toBeLessThan(0.04);
  });
});
