import { expect, test } from 'vitest';
import { comparisonsIn } from '../../extension/python/comparisons';

const SOURCE = `import torch
from torch.testing import assert_close

def allclose(a, b): pass
# torch.allclose(a, b)
print("allclose(a, b)")

class TestPort:
    def test_logits(self):
        def inner():
            assert_close(
                a, b)
        assert x and torch.allclose(a, b), "größe"

    def helper(self):
        np.testing.assert_allclose(a, b)

print(f"{a.allclose(b)}")
`;

test.each(['\n', '\r\n'])(
  'each comparison gets a lens and its test, with %j between lines',
  (end) => {
    const text = SOURCE.replaceAll('\n', end);
    const found = comparisonsIn(text).map(({ offset, test }) => [
      text.slice(offset).split('(')[0],
      test,
    ]);
    expect(found).toEqual([
      ['assert_close', 'test_logits'],
      ['allclose', 'test_logits'],
      ['assert_allclose', undefined],
      ['allclose', undefined],
    ]);
  },
);

test('a file with no PyTorch gets none', () => {
  expect(comparisonsIn('import numpy as np\nassert np.allclose(a, b)')).toEqual([]);
});
