/** Holds the rules to the libraries that are installed, on other calls than the recorded ones. */
import { expect, test } from 'vitest';
import { releaseOf } from '../../extension/model/backends/releases';
import { TORCH_CHECKED } from '../../extension/model/backends/rules/torch-shared';
import { fromEnvironment } from '../support/files';
import { ask, compare } from './answers';
import { generateCalls } from './calls';

const python = [fromEnvironment('ATTNSCOPE_PYTHON')];

test('the installed PyTorch chooses and runs its CPU backends as the table says', () => {
  const questions = generateCalls(11, 1500, { giants: false });
  const { version, answers } = ask('torch', 'cpu', questions, { python });
  // A release that the table calls unknown is held to the nearest one's rules, as predictions are.
  const { number } = releaseOf('PyTorch', version, TORCH_CHECKED);
  const result = compare('torch', questions, { version: number, answers }, { onCpu: true });
  expect(result.disagreements.slice(0, 3)).toEqual([]);
  expect(result.compared - result.unknown).toBeGreaterThan(5000);
  expect(result.picks).toBeGreaterThan(1000);
});

test("xformers' operators give reasons to refuse where the table does", () => {
  const questions = generateCalls(12, 4000);
  const env = { PYTHONPATH: fromEnvironment('ATTNSCOPE_XFORMERS') };
  const result = compare('xformers', questions, ask('xformers', 'cpu', questions, { python, env }));
  expect(result.disagreements.slice(0, 3)).toEqual([]);
  expect(result.compared - result.unknown).toBeGreaterThan(12_000);
});
