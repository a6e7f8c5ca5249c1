/** Reading a notebook's cells, editing one, and reading the call on a paused line. */
import { expect, test } from 'vitest';
import { applied, fixIn, ignoreIn } from '../../extension/fixes';
import { callArgumentsOn } from '../../extension/fixes/call-arguments';
import { inCell } from '../../extension/fixes/in-cell';
import type { Edit } from '../../extension/protocol/edits';
import { whatCellsRun } from '../../extension/python/notebook';

const IMPORTS = '%matplotlib inline\n!pip list\nimport torch.nn.functional as F';

test('a cell gets a lens where it runs attention, and not where it defines it', () => {
  const cells: [string, string?][] = [
    [IMPORTS],
    [
      'class Net(nn.Module):\n    def forward(self, x):\n        return F.scaled_dot_product_attention(x, x, x)',
    ],
    ['model = Net().to("cpu")\nmodel.train()'],
    ['def fit_it():\n    model(x).sum().backward()'],
    ['%%time\nfit_it()', 'training'],
    ['with torch.no_grad():\n    model(x)', 'attention'],
    ['F.scaled_dot_product_attention(q, k, v)', 'attention'],
    ['%%writefile a.py\nloss.backward()'],
    ['tok = AutoTokenizer.from_pretrained("a")\nlm = AutoModel.from_pretrained("a")\ntok("hi")'],
    ['lm.generate(ids)', 'attention'],
  ];
  expect(whatCellsRun(cells.map(([source]) => source))).toEqual(cells.map(([, kind]) => kind));
});

test('an edit resolves names through other cells, and stays in its own', () => {
  const line = 'out = F.scaled_dot_product_attention(q, k, v, is_causal=True)';
  const cell = `%%time\n${line}`;
  const state = { text: cell, line: 2, isStale: false };
  const edited = (make: Parameters<typeof inCell>[3]) => {
    const outcome = inCell([IMPORTS, '', cell], 2, state, make);
    return 'declined' in outcome ? outcome.declined : applied(cell, outcome.splices);
  };
  expect(edited((given) => ignoreIn(given, 'leak'))).toBe(`${cell}  # attnscope: ignore[leak]`);
  const edit = { kind: 'causal-lower-right', at: { file: '', line: 2, text: line } } as Edit;
  expect(edited((given) => fixIn(given, edit))).toMatch(
    /^%%time\nfrom torch.nn.attention.bias import causal_lower_right\nout = .*attn_mask=causal_lower_right/,
  );
});

test('the paused call is read from any of its lines', () => {
  const source =
    'y = F.scaled_dot_product_attention(\n    q.transpose(1,  # heads\n 2), k, value=v,\n    is_causal=mask is None, attn_mask=None)';
  for (const line of [1, 3])
    expect(callArgumentsOn(source, line)).toEqual({
      axes: 'heads-first',
      expressions: {
        q: 'q.transpose(1,   2)',
        k: 'k',
        v: 'v',
        causal: 'mask is None',
        grouped: 'False',
      },
    });
  expect(callArgumentsOn('x = q @ k.mT', 1)).toBeUndefined();
  expect(
    callArgumentsOn('from flash_attn import flash_attn_func as f\nf(q, k, v, causal=True)', 2),
  ).toMatchObject({ axes: 'sequence-first', corner: 'bottom-right' });
});

test.each([
  ['F.scaled_dot_product_attention(q, cache.update(k), v)', 'evaluating its key could change'],
  ['F.scaled_dot_product_attention(self.split(q), k, v)', 'evaluating its query could change'],
  ['F.scaled_dot_product_attention(q.mul_(2), k, v)', 'evaluating its query could change'],
  ['F.scaled_dot_product_attention(q, k, v, **options)', 'unpacked'],
  ['flash_attn_func(q, k, v, window_size=(8, 0))', 'would leave out window_size'],
])('%s is not evaluated', (source, why) => {
  expect(callArgumentsOn(source, 1)).toEqual({ declined: expect.stringContaining(why) });
});
