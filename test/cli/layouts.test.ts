import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import type { BackendReport } from '../../extension/protocol/layouts';
import { attnscope, lineWith, project, QUICK_PYTHON, torchScript } from '../support/cli';
import { checked, reported } from '../support/engine';
import { caseFile, ROOT, withXformers } from '../support/files';

test.concurrent(
  'the hook that stride-mismatch suggests cures the crash, and contiguous() does not',
  async ({ expect }) => {
    const bug = caseFile('grad-output-strides/bug.py');
    const call = 'y = PackedAttention.apply(q, k, v)';
    const copied = await checked(bug.replace(call, `${call}.contiguous()`));
    expect(copied.report.findings).toMatchObject([
      {
        code: 'stride-mismatch',
        message: expect.stringMatching(
          /\(48, 96, 16, 1\), and the output has \(960, 48, 16, 1\).*A batch of 1 gets through, as at step 0/,
        ),
        evidence: { step: 2, layout: { view: 'strides', tensor: 'gradOut', beside: 'out' } },
      },
    ]);
    const hook = /out(\.register_hook\(.*\)) after/.exec(copied.report.findings[0].fix.summary)![1];
    const { status, report } = await checked(bug.replace(call, `${call}; y${hook}`));
    expect([status, report.findings, report.coverage.steps]).toEqual([0, [], 10]);
  },
);

test.concurrent(
  'the hook for a strided output still works once `out` names another tensor',
  async ({ expect }) => {
    const script = (hook: string) =>
      caseFile('two-branch-kernel/bug.py')
        .replace('o = p @ v', 'o = (p @ v).mT.contiguous().mT')
        .replace(
          'wide = Attend.apply(q, k, v).squeeze(1)',
          `out = Attend.apply(q, k, v); ${hook}; wide = out = out.squeeze(1)`,
        );
    const [{ fix }] = (await checked(script('pass'), { steps: 1 })).report.findings;
    const { status, report } = await checked(
      script(/out\.register_hook.*\)(?= after)/.exec(fix.summary)![0]),
    );
    expect([fix.verified, status, report.coverage.sites[0].compared]).toEqual([
      true,
      0,
      'gradients',
    ]);
  },
);

test.concurrent(
  'the padding that bias-alignment suggests satisfies xformers',
  async ({ expect }) => {
    const bug = caseFile('bias-alignment-xformers/bug.py');
    const [{ fix }] = (await checked(bug, { env: withXformers() })).report.findings;
    const padding = /F\.pad\(bias.*?:43\]/.exec(fix.summary)![0];
    const { status, report } = await checked(bug.replace('v, bias, op=', `v, ${padding}, op=`), {
      env: withXformers(),
    });
    expect([fix.verified, status, report.findings]).toEqual([true, 0, []]);
  },
);

test.concurrent(
  'where xformers has another reason too, alignment is not blamed',
  async ({ expect }) => {
    const script = torchScript(`
from xformers.ops import fmha
q = torch.randn(1, 43, 2, 8)
fmha.memory_efficient_attention(q, q, q, torch.randn(1, 2, 43, 43), op=(fmha.cutlass.FwOp, None))`);
    expect((await checked(script, { env: withXformers() })).report.findings).toMatchObject([
      { code: 'no-backend', line: 4, message: expect.stringContaining('says: device=cpu') },
    ]);
  },
);

test.concurrent(
  "xformers' mask classes are judged as classes, and their offsets are checked",
  async ({ expect }) => {
    const script =
      caseFile('bias-alignment-xformers/fixed.py').split('class PoseBlock')[0] +
      `
class Forward(HostForward):
    @classmethod
    def apply(cls, inp, needs_gradient):
        dense = inp.attn_bias.materialize((8, 8))
        return super().apply(fmha.common.Inputs(inp.query, inp.key, inp.value, dense), False)

q = torch.randn(1, 8, 2, 8)
blocks = fmha.attn_bias.BlockDiagonalCausalMask.from_seqlens([3, 5])
fmha.memory_efficient_attention(q, q, q, blocks, op=(Forward, None))
blocks.q_seqinfo.max_seqlen = 4
fmha.memory_efficient_attention(q, q, q, blocks, op=(Forward, None))  # stale
`;
    expect(
      (await checked(script, { gpu: 'a100', env: withXformers() })).report.findings,
    ).toMatchObject([{ code: 'nested-offsets', line: lineWith(script, '# stale') }]);
  },
);

test.concurrent(
  "a gradient that AMD's fork would refuse is predicted, for that GPU alone",
  async ({ expect }) => {
    const script = torchScript(`
import flash_attn
flash_attn.__version__ = "2.0.4"
q = torch.randn(2, 6, 2, 8, dtype=torch.bfloat16, requires_grad=True)
out = flash_attn.FlashAttnFunc.apply(q, q, q, 0.0, None, False, (-1, -1), 0, None)
out.transpose(0, 1).contiguous().float().cos().sum().backward()  # time-major`);
    const { report } = await checked(script, {
      gpu: 'mi250x',
      env: { PYTHONPATH: join(ROOT, 'test', 'variants') },
    });
    expect(report.findings).toMatchObject([
      { code: 'stride-mismatch', severity: 'warning', predicted: { backend: 'flash-attn-rocm' } },
    ]);
    expect((await reported(report.capture!, 'a100')).status).toBe(0);
  },
);

test.concurrent('a bias that xformers would refuse on a GPU is predicted', async ({ expect }) => {
  const lenient = caseFile('bias-alignment-xformers/bug.py').replaceAll(
    'SUPPORTED_DEVICES = {"cpu"}',
    'not_supported_reasons = classmethod(lambda *_: [])',
  );
  expect(
    (await checked(lenient, { gpu: 'a100', steps: 1, env: withXformers() })).report.findings,
  ).toMatchObject([
    { code: 'bias-alignment', severity: 'warning', predicted: { backend: 'xformers-cutlass' } },
  ]);
});

test.concurrent(
  "a GPU's late launch error is traced to the call that was too large",
  async ({ expect }) => {
    const script = torchScript(`
q = torch.randn(70000, 1, 2, 8, dtype=torch.bfloat16)
attend(q, q, q, dropout_p=1.0)  # call, which that dropout keeps from being replayed
raise RuntimeError("CUDA error: invalid configuration argument")`);
    const { status, report } = await checked(script);
    expect([status, report.findings[0].severity]).toEqual([2, 'note']);
    // The same capture, as an A100 would have left it.
    const processes = join(report.capture!, 'processes');
    const events = join(processes, readdirSync(processes)[0], 'events.jsonl');
    const onGpu = readFileSync(events, 'utf8')
      .replace('"device": "cpu"', '"device": "cuda:0"')
      .replace(
        '"environment"',
        '"environment", "gpu": {"name": "NVIDIA A100-SXM4-80GB", "target": "sm_80"}',
      );
    writeFileSync(events, onGpu);
    const again = (await reported(report.capture!)).report;
    expect([again.problem, again.findings]).toMatchObject([
      undefined,
      [{ code: 'launch-limit', severity: 'error', line: lineWith(script, '# call') }],
    ]);
  },
);

const FLASH_ONLY = torchScript(`
from torch.nn.attention import SDPBackend, sdpa_kernel
q = torch.randn(2, 2, 6, 8, dtype=torch.bfloat16, requires_grad=True)
with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    attend(q, q, q).float().cos().sum().backward()  # call`);

test.concurrent(
  'a capture is judged for any GPU and release, after the run',
  async ({ expect }) => {
    const folder = project({ 'train.py': FLASH_ONLY });
    const run = (...args: string[]) => attnscope(args, folder, { ATTNSCOPE_ENGINE: 'cpu' });
    expect((await run('check', '--python', QUICK_PYTHON, '--out', 'kept', 'train.py')).status).toBe(
      0,
    );

    const { status, report } = await run('report', '--json', '--gpu', 'v100', 'kept');
    expect([status, report.findings]).toMatchObject([
      1,
      [
        {
          code: 'no-backend',
          severity: 'warning',
          line: lineWith(FLASH_ONLY, '# call'),
          predicted: { gpu: 'V100' },
        },
      ],
    ]);

    const flashOn = async (...options: string[]) => {
      const { calls }: BackendReport = JSON.parse(
        (await run('backends', '--json', ...options, 'kept')).stdout,
      );
      return calls.map(({ table }) => table.rows[0]);
    };
    expect(await flashOn()).toMatchObject([{ id: 'cpu-flash', isPicked: true }]);
    expect(await flashOn('--gpu', 'a100', '--torch', '2.10.0')).toMatchObject([
      { id: 'flash', isPicked: true, backward: { state: 'takes' } },
    ]);
    expect(await flashOn('--gpu', 'a100', '--torch', '9.0')).toMatchObject([
      { isPicked: false, forward: { state: 'unknown' } },
    ]);
    expect((await run('backends', '--gpu', 't4', 'kept')).stdout).toMatch(
      /PyTorch flash \S+ +refuses +refuses\n {6}\S.* \[[a-z-]+\]/,
    );
    const missing = await run('backends', '--call', '7', 'kept');
    expect([missing.status, missing.stdout]).toEqual([
      2,
      expect.stringContaining('Its calls are 0 to 0'),
    ]);
  },
);
