import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import { torchScript } from '../support/cli';
import { checked, reported } from '../support/engine';

const LEAVES = `
q, k, v = (torch.randn(2, 4, 20, 32, requires_grad=True) for _ in range(3))`;

/** Changes one gradient inside the call, as a faulty kernel would. */
const spoiling = (node: string, input: number) => `
nodes = [out.grad_fn]
for node in nodes: nodes += [n for n, _ in node.next_functions if n is not None]
node = next(n for n in nodes if type(n).__name__.startswith("${node}"))
node.register_prehook(lambda grads: (grads[${input}] * 1.5,))
out.cos().sum().backward()`;

test.concurrent(
  'Transformer layers at their default dropout are compared, also when checkpointed',
  async ({ expect }) => {
    const { status, report } = await checked(
      torchScript(`
from torch.utils.checkpoint import checkpoint
a, b, c = (nn.TransformerEncoderLayer(16, 2, 16) for _ in range(3))
x = checkpoint(b, a(torch.randn(9, 3, 16)), use_reentrant=False)
checkpoint(c, x, use_reentrant=True).cos().sum().backward()`),
    );
    expect(status).toBe(0);
    expect(report.coverage.sites).toMatchObject(
      Array(3).fill({ compared: 'gradients', skipped: [] }),
    );
    expect(
      Math.max(...report.coverage.sites.map(({ largestError }) => largestError!)),
    ).toBeLessThan(1e-5);
  },
);

test.concurrent(
  'a checkpoint that draws another mask for backward is found',
  async ({ expect }) => {
    const { report } = await checked(
      torchScript(`${LEAVES}
from torch.utils.checkpoint import checkpoint
checkpoint(attend, q, k, v, None, 0.2, use_reentrant=False, preserve_rng_state=False).cos().sum().backward()`),
    );
    expect(report.findings).toMatchObject([
      { code: 'wrong-gradient', fix: { summary: expect.stringContaining('preserve_rng_state') } },
    ]);
  },
);

test.concurrent.for<[string, (events: string) => string]>([
  [
    'no keep-mask',
    (events) => events.replace(/.*"keep".*/g, '{"event": "redirected", "kind": "stub"}'),
  ],
  [
    "another draw's keep-mask",
    (events) => events.replace(/("keep": .*"strides": \[)1600, 400/, '$10, 0'),
  ],
])(
  'with %s nobody is accused, and the report says what that rules out',
  async ([, change], { expect }) => {
    const {
      report: { capture },
    } = await checked(
      torchScript(`${LEAVES}\nattend(q, k, v, dropout_p=0.2).cos().sum().backward()`),
    );
    const processes = join(capture!, 'processes');
    const events = join(processes, readdirSync(processes)[0], 'events.jsonl');
    writeFileSync(events, change(readFileSync(events, 'utf8')));
    const { status, report } = await reported(capture!);
    expect([status, report.problem?.code, report.coverage.sites]).toMatchObject([
      2,
      'not-compared',
      [
        {
          compared: 'nothing',
          skipped: [expect.stringContaining('rules out comparing the output and all gradients')],
        },
      ],
    ]);
  },
);

test.concurrent(
  "a learnable bias's gradient is compared, summed over the heads that share it",
  async ({ expect }) => {
    const { report } = await checked(
      torchScript(`${LEAVES}
bias = torch.randn(4, 20, 20, requires_grad=True)
out = attend(q.detach(), k.detach(), v.detach(), bias)${spoiling('SafeSoftmax', 0)}`),
    );
    expect(report.findings).toMatchObject([
      { code: 'wrong-gradient', evidence: { tensor: 'dbias' } },
    ]);
    expect(report.findings[0].evidence.figures[0].value).toBeCloseTo(0.5, 4);
  },
);
