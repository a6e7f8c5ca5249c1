import { join } from 'node:path';
import { ensureJupyter } from '../../../scripts/tools/python';
import { fromEnvironment } from '../files';
import type { KernelLaunch } from './kernel';

/** A folder for PYTHONPATH with IPython, ipykernel and debugpy. */
export const JUPYTER = ensureJupyter(fromEnvironment('ATTNSCOPE_PYTHON'));

/** The kernel keeps its own files in `home`, and never reads the user's. */
export function kernelLaunch(home: string, env: NodeJS.ProcessEnv = {}): KernelLaunch {
  return {
    python: fromEnvironment('ATTNSCOPE_PYTHON'),
    bridge: join(import.meta.dirname, 'bridge.py'),
    env: {
      PYTHONPATH: JUPYTER,
      IPYTHONDIR: join(home, 'ipython'),
      JUPYTER_DATA_DIR: join(home, 'jupyter'),
      OMP_NUM_THREADS: '1',
      ...env,
    },
  };
}

/** In nbformat 4. A cell that starts with `# ` and has one line is Markdown. */
export function notebookOf(cells: string[], metadata: object = {}): string {
  const saved = cells.map((source, at) => ({
    id: `cell-${at}`,
    metadata: {},
    source: source.split(/(?<=\n)/),
    ...(/^# .*$/.test(source)
      ? { cell_type: 'markdown' }
      : { cell_type: 'code', execution_count: null, outputs: [] }),
  }));
  const own = { language_info: { name: 'python' }, ...metadata };
  return JSON.stringify({ cells: saved, metadata: own, nbformat: 4, nbformat_minor: 5 }, null, 1);
}

/** A next-token model whose convolution reads ahead, on line 12 of `model`. */
export const CELLS = {
  imports:
    'import torch\nimport torch.nn.functional as F\nfrom torch import nn\n\ntorch.manual_seed(0);',
  model: `
class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.local = nn.Conv1d(32, 32, 5, groups=32)
        self.qkv = nn.Linear(32, 96)
        self.predict = nn.Linear(32, 50)

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + self.local(F.pad(x.mT, (2, 2))).mT
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.predict(x + mixed.transpose(1, 2).flatten(2))`,
  build: 'model = Writer()\noptimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)',
  train: `for step in range(3):
    text = torch.randint(50, (4, 21))
    loss = F.cross_entropy(model(text[:, :-1]).mT, text[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("trained", step + 1, "steps")`,
};
