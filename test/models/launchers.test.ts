import { delimiter } from 'node:path';
import { expect, test } from 'vitest';
import { attnscope, lineWith, project, PYTHON, torchScript } from '../support/cli';
import { fromEnvironment } from '../support/files';

const SCRIPT = torchScript(`
def test_training(backward=torch.Tensor.backward):
    layer = nn.Linear(32, 96)
    optimizer = torch.optim.SGD(layer.parameters(), 1e-3)
    for step in range(9):
        q, k, v = layer(torch.randn(2, 1, 12, 32) * (1e5 if step == 6 else 1)).chunk(3, -1)
        backward(attend(q, k, v).sin().mean())  # here
        optimizer.step()
if __name__ == "__main__":
    import accelerate
    test_training(accelerate.Accelerator().backward)
`);

test.each([
  ['accelerate launch', ['accelerate.commands.launch', '--cpu', '--num_processes=1']],
  ['pytest', ['pytest', '-p', 'no:cacheprovider']],
])('a script that %s starts is watched', async (_, launcher) => {
  const paths = [fromEnvironment('ATTNSCOPE_TRANSFORMERS'), process.env.PYTHONPATH];
  const { status, report } = await attnscope(
    ['watch', '--json', '--', PYTHON, '-m', ...launcher, 'test_it.py'],
    project({ 'test_it.py': SCRIPT }),
    { PYTHONPATH: paths.join(delimiter) },
  );
  expect([status, report.problem, report.findings]).toMatchObject([
    1,
    undefined,
    [{ code: 'logit-range', line: lineWith(SCRIPT, '# here'), evidence: { step: 6 } }],
  ]);
});
