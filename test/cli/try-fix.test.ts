/** `check --try-fix`, with the real interpreter, since a trial changes how it starts a script. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { attnscope, project, PYTHON } from '../support/cli';

const MODEL = `import torch.nn.functional as F
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)

    def forward(self, ids):
        x = self.embed(ids)[:, None]
        return self.head(F.scaled_dot_product_attention(x, x, x)[:, 0])
`;
const TRAIN = `import torch
from model import F, Model

torch.manual_seed(0)
ids = torch.randint(20, (3, 12))
F.cross_entropy(Model()(ids[:, :-1]).mT, ids[:, 1:]).backward()
with open("runs.txt", "a") as runs:
    runs.write("ran\\n")
`;

test('a leak is measured again on a copy, and the trial writes nothing in spite of --write', async () => {
  const cwd = project({ 'model.py': MODEL, 'train.py': TRAIN });
  const options = ['--try-fix', '--write', '--json', '--python', PYTHON];
  const { status, report } = await attnscope(['check', ...options, 'train.py'], cwd, {
    ATTNSCOPE_ENGINE: 'cpu',
  });
  const [{ code, fix }] = report.findings;
  expect([status, code, fix.verified, fix.trial?.outcome]).toEqual([1, 'leak', true, 'passed']);
  expect(fix.proof).toMatchObject({
    change: expect.stringContaining('the script run again'),
    before: expect.stringMatching(/%$/),
    after: '0',
  });
  expect(fix.trial?.edit?.diff).toMatch(/^\+ .*\(x, x, x, is_causal=True\)/m);
  const read = (name: string) => readFileSync(join(cwd, name), 'utf8');
  expect([read('model.py'), read('runs.txt')]).toEqual([MODEL, 'ran\n']);
});
