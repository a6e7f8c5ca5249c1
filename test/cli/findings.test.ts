import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import { lineWith, torchScript } from '../support/cli';
import { checked } from '../support/engine';

const LEAVES = `
q, k, v = (torch.randn(2, 4, 20, 32, requires_grad=True) for _ in range(3))`;

const TRAINING = `
first, optimizer = (lambda layer: (layer, torch.optim.SGD(layer.parameters(), lr=0.01)))(nn.Linear(8, 8))`;

interface Fault {
  name: string;
  /** The line to blame is marked `# here`. */
  body: string;
  code: string;
  message: RegExp;
  evidence?: object;
}

const SCALED = `${TRAINING}
def forward():
    with torch.autocast("cpu", torch.float16):
        h = first(torch.randn(3, 5, 8))
        return attend(h, h, h)`;

const FAULTS: Fault[] = [
  {
    name: 'masked rows that get a gradient only after many harmless steps',
    body: `${LEAVES}
mask = torch.zeros(20, 20); mask[19] = -1e9
for step in range(9):
    attend(q, k, v, mask)[:, :, : 19 + (step == 7)].cos().sum().backward()  # here`,
    code: 'masked-row',
    message: /wrong by step 7/,
  },
  {
    name: 'a bias that is huge',
    body: `${LEAVES}
attend(q, k, v, (torch.arange(20) // 7)[None].square() * 2.5e8).cos().sum().backward()  # here`,
    code: 'logit-range',
    message: /The mask adds 1e9/,
  },
  {
    name: 'a NaN target beside a deliberate Inf',
    body: `${LEAVES}
out = attend(q, k, v)
nearest = out.masked_fill(torch.eye(20, 32, dtype=torch.bool), torch.inf).amin(-1)
F.mse_loss(nearest, torch.full_like(nearest, torch.nan)).backward()  # here`,
    code: 'nonfinite-grad',
    message: /an operand of MseLoss/,
  },
  {
    name: 'a NaN in the second backward of one graph',
    body: `${LEAVES}
out = attend(q, k, v)
out.sum().backward(retain_graph=True)
(out * 0).sqrt().sum().backward()  # here`,
    code: 'nonfinite-grad',
    message: /The backward of Sqrt at train.py:5/,
  },
  {
    name: "a gradient hook's Inf",
    body: `${LEAVES}
out = attend(q, k, v).tanh()  # here
out.register_hook(lambda gradient: gradient / 0)
out.sum().backward()`,
    code: 'nonfinite-grad',
    message: /not finite when it reached Tanh/,
  },
  {
    name: 'an Inf that no loss scale cures',
    body: `${SCALED}
scaler = torch.amp.GradScaler("cpu", 1024.0)
for step in range(9):
    loss = (forward().square() * (step < 2) + 0.1 * (step < 2)).sqrt().float().mean()  # here
    optimizer.zero_grad(); scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()`,
    code: 'nonfinite-grad',
    message: /at step 2.*The backward of Sqrt/,
  },
  {
    name: 'a float16 overflow that the optimizer applies',
    body: `${SCALED}
for step in range(3):
    loss = forward().float().sum() * 1e6  # here
    optimizer.zero_grad(); loss.backward(); optimizer.step()`,
    code: 'nonfinite-grad',
    message: /at step 0.*The backward of a cast/,
  },
  {
    name: 'a weight after attention that was spoiled a step earlier',
    body: `${TRAINING}
q = torch.randn(3, 5, 8, requires_grad=True)
for step in range(3):
    penalty = (first.weight * 0).sqrt().sum()  # here
    loss = first(attend(q, q, q)).square().mean()
    optimizer.zero_grad(); (loss + penalty).backward(); optimizer.step()`,
    code: 'nonfinite-grad',
    message: /at step 1.*entered the weights at step 0. The backward of Sqrt/,
  },
  {
    name: 'a NaN after one that a comment silences',
    body: `${TRAINING}
for step in range(6):
    h = first(torch.randn(3, 5, 8) * (torch.nan if step == 4 else 1))  # here
    loss = (attend(h, h, h).square() * (step != 1)).sqrt().mean()  # attnscope: ignore[nonfinite-grad]
    optimizer.zero_grad(); loss.backward()
    if first.weight.grad.isfinite().all(): optimizer.step()`,
    code: 'nonfinite-input',
    message: /at step 4/,
  },
  {
    name: 'tied large scores in one head of several',
    body: `${LEAVES}
shift = torch.zeros(2, 4, 1, 1); shift[1, 2] = 4096
attend(q + shift, k * (shift == 0) + shift, v, scale=0.25).cos().sum().backward()  # here`,
    code: 'logit-range',
    message: /gradients are wrong from step 0, although the inputs are finite/,
    evidence: { sample: 1, head: 2 },
  },
  {
    name: 'large scores in bfloat16, from a later step',
    body: `${LEAVES}
for step in range(6):
    shift = 8192 * (step >= 3)
    with torch.autocast("cpu", torch.bfloat16):
        attend(q + shift, k + shift, v, scale=0.25).float().cos().sum().backward()  # here`,
    code: 'logit-range',
    message: /wrong by step 3/,
  },
  {
    name: 'scores past float32',
    body: `${LEAVES}
attend(q * 1e20, k * 1e20, v).sum().backward()  # here`,
    code: 'logit-range',
    message: /the output is NaN at step 0.*overflow float32/,
  },
  {
    name: 'rows blanked with -1e9 that first appear late',
    body: `${LEAVES}
for step in range(5):
    mask = torch.zeros(2, 1, 20, 20)
    mask[1, :, 17] = -1e9 * (step == 3)
    attend(q, k, v, mask).cos().sum().backward()  # here`,
    code: 'masked-row',
    message: /query 17 of sample 1.* -1e9.* add up to 20, not 1/,
    evidence: { step: 3, sample: 1, row: 17 },
  },
  {
    name: 'NaN in the data',
    body: `${TRAINING}
for step in range(4):
    x = torch.randn(3, 5, 8)
    x[2, 4, 1] = torch.nan if step == 2 else 0
    h = first(x)  # here
    attend(h, h, h).sum().backward()
    optimizer.step()`,
    code: 'nonfinite-input',
    message: /NaN is already in q, k and v .* at step 2 .*upstream/,
    evidence: { step: 2, sample: 2, row: 4 },
  },
  {
    name: 'a backward before attention that poisons the weights',
    body: `${TRAINING}
for step in range(4):
    h = first(torch.randn(3, 5, 8))
    h = h + (h * 0).sqrt()  # here
    attend(h, h, h).sum().backward()
    optimizer.step()`,
    code: 'nonfinite-input',
    message: /entered the weights at step 0. The backward of Sqrt/,
  },
  {
    name: 'a loss that is NaN already',
    body: `${LEAVES}
out = attend(q, k, v)
roots = out.sqrt()  # here
F.mse_loss(roots, torch.ones_like(out)).backward()`,
    code: 'nonfinite-grad',
    message: /downstream of attention. It first appears in the result of sqrt at train.py:4/,
  },
  {
    name: 'missing targets that loss scaling would skip for ever',
    body: `${TRAINING}
scaler = torch.amp.GradScaler("cpu", 16.0)
for step in range(4):
    with torch.autocast("cpu", torch.float16):
        h = first(torch.randn(3, 5, 8))
        out = attend(h, h, h).float()
    target = torch.zeros(3, 5, 8); target[0, 0] = torch.nan if step == 2 else 0
    error = (out - target) ** 2  # here
    optimizer.zero_grad()
    scaler.scale(error.nan_to_num().mean()).backward()
    scaler.step(optimizer); scaler.update()`,
    code: 'nonfinite-grad',
    message: /at step 2.*The backward of Pow/,
  },
  {
    name: 'a float16 gradient past 65504',
    body: `${LEAVES}
out = attend(q.half() * 0, k.half()[:, :, :2], v.half()[:, :, :2] / 100)  # here
out.backward(torch.full_like(out, 3e4))`,
    code: 'half-overflow',
    message: /The true value of d[QKV] reaches/,
  },
  {
    name: 'a key overwritten where the probe cannot see',
    body: `${LEAVES}
out = attend(q, k, v)  # here
k.detach().numpy()[:] *= 0.5
out.cos().sum().backward()`,
    code: 'wrong-gradient',
    message: /Neither the size of the scores nor a masked row explains it/,
  },
];

test.concurrent.for(FAULTS)(
  '$name is $code',
  async ({ body, code, message, evidence = {} }, { expect }) => {
    const script = torchScript(body);
    const { status, report } = await checked(script);
    expect(report.findings).toMatchObject([
      {
        code,
        severity: 'error',
        line: lineWith(script, '# here'),
        message: expect.stringMatching(message),
        evidence,
      },
    ]);
    expect([status, report.problem]).toEqual([1, undefined]);
  },
);

test.concurrent(
  'healthy calls of every shape, dtype and mask raise no alarm, and are all compared',
  async ({ expect }) => {
    const { status, report } = await checked(
      readFileSync(join(import.meta.dirname, 'scripts', 'healthy_calls.py')),
      { gpu: 'a100' },
    );
    expect([status, report.findings]).toEqual([0, []]);
    expect(report.coverage.sites.filter(({ compared }) => compared === 'gradients')).toHaveLength(
      300,
    );
  },
);

test.concurrent('one fault in several layers is one finding', async ({ expect }) => {
  const { report } = await checked(
    torchScript(`
model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 16, 0.0, batch_first=True), 3)
mask = torch.zeros(6, 6); mask[2] = torch.finfo().min
model(torch.randn(2, 6, 16), mask).cos().sum().backward()`),
  );
  expect(report.findings).toMatchObject([
    { code: 'masked-row', evidence: { alsoIn: { length: 2 } } },
  ]);
});

test.concurrent(
  'a comment silences the code that it names, and the report says so',
  async ({ expect }) => {
    const silenced = (code: string) =>
      checked(
        torchScript(
          `${LEAVES}\nattend(q * 1e20, k * 1e20, v).sum().backward()  # attnscope: ignore[${code}]`,
        ),
      );
    const { status, report } = await silenced('masked-row, logit-range');
    expect([status, report.coverage.notes]).toEqual([
      0,
      expect.arrayContaining([expect.stringContaining('silenced')]),
    ]);
    expect((await silenced('masked-row')).status).toBe(1);
  },
);

test.concurrent(
  'loss scaling written by hand is healthy, and its skipped steps count',
  async ({ expect }) => {
    const { status, report } = await checked(
      torchScript(`${SCALED}
scale = 2.0**26
for step in range(20):
    optimizer.zero_grad(); (forward().float().square().mean() * scale).backward()
    if not all(p.grad.isfinite().all() for p in first.parameters()):
        scale /= 2; continue
    for p in first.parameters(): p.grad /= scale
    optimizer.step()`),
    );
    expect([status, report.coverage]).toMatchObject([
      0,
      {
        steps: 20,
        notes: [expect.stringContaining('needs a call of an nn.Module')],
        sites: [{ compared: 'gradients' }],
      },
    ]);
    expect(report.coverage.skippedSteps).toBeGreaterThan(4);
  },
);

test.concurrent.for(['model = torch.compile(model, **how)', 'model.compile(**how)'])(
  'a check that keeps compiled code lets Dynamo compile %s',
  async (line, { expect }) => {
    const { status, report } = await checked(
      torchScript(`
class Model(nn.Linear):
    def forward(self, x):
        return attend(*super().forward(x).chunk(3, -1)).sum()
graphs = []
model, how = Model(8, 24), dict(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
${line}
model(torch.randn(2, 1, 5, 8)).backward()
assert len(graphs) == 1`),
      { compile: 'keep' },
    );
    expect([status, report.problem]).toEqual([0, undefined]);
  },
);
