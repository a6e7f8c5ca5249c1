/** A script that was started in the wrong way is told from one that is broken. */
import { expect, test } from 'vitest';
import { checked } from '../support/engine';
import { PYTHON } from '../support/cli';

const PARSES =
  'import argparse; p = argparse.ArgumentParser(); p.add_argument("--data", required=True)';

test.each([
  [`${PARSES}; p.parse_args()`, 'arguments', /status 2\. It said: .*required: --data\.$/],
  ['import sys; sys.exit("Usage: train.py DATA")', 'arguments', /It said: Usage: train\.py DATA/],
  ['import sys; data = sys.argv[1]', 'arguments', /IndexError/],
  ['open("data/train.bin")', 'folder', /FileNotFoundError/],
  ['open("/no/such/train.bin")', undefined, /FileNotFoundError/],
  ['import sys\ntry: 1 / 0\nexcept Exception: sys.exit(1)', undefined, /It said: division by zero/],
])('%s', async (source, needs, message) => {
  const { problem } = (await checked(source, { python: PYTHON })).report;
  expect([problem?.code, problem?.needs]).toEqual(['script-failed', needs]);
  expect(problem?.message).toMatch(message);
});
