import { describe, expect, test } from 'vitest';
import { overflowIn } from '../../extension/errors/compiler';
import { explainLog } from '../../extension/explain/explain';
import { backendTable } from '../../extension/model/backends/table';
import { findGpu } from '../../extension/model/gpus';
import { planTiles } from '../../extension/model/tiles/plan';
import type { ErrorView } from '../../extension/protocol/explanation';
import { formatExplanation } from '../../extension/text/explanation';
import { blamedIn, causesIn, logOf, RECORDED } from './expected';

const traceback = (file: string, name: string, source: string, error: string) =>
  `Traceback (most recent call last):\n  File "${file}", line 7, in ${name}\n    ${source}\n${error}`;
const firstIn = (log: string, gpu?: string) =>
  explainLog(log, gpu ? findGpu(gpu) : undefined).report.findings[0];

function viewIn<Kind extends ErrorView['kind']>(log: string, kind: Kind, gpu?: string) {
  const [views] = explainLog(log, gpu ? findGpu(gpu) : undefined).views;
  return views.find((view) => view.kind === kind) as Extract<ErrorView, { kind: Kind }>;
}

function planIn(log: string, gpu?: string) {
  const { subject, direction } = viewIn(log, 'tiles', gpu);
  return { ...subject.call, direction, ...planTiles({ ...subject, gpu: subject.gpu!, direction }) };
}

test.each(Object.entries(RECORDED))('%s', (name, [causes, source]) => {
  const { report } = explainLog(logOf(name));
  expect(causesIn(report)).toBe(causes);
  if (source) expect(blamedIn(logOf(name), report)).toContain(source);
  else expect(report).toMatchObject({ verdict: 'unchecked', problem: { code: 'not-attention' } });
});

const OVERFLOW =
  'OutOfResources: out of resource: shared memory, Required: 131074, Hardware limit: 101376.';
const overflowOf = (kernel: string) =>
  traceback(
    '/env/site-packages/torch/_inductor/runtime/triton_heuristics.py',
    '_make_launchers',
    'raise RuntimeError(message)',
    `RuntimeError: No valid triton configs. OutOfMemoryError: out of resource: ${kernel} Required: 131074 Hardware limit:101376`,
  );
const NO_CHOICES = 'LoweringException: NoValidChoicesError: No choices to select, please consider';
const BAD_LAUNCH = 'RuntimeError: CUDA error: invalid configuration argument';
const nan = (node: string) =>
  `RuntimeError: Function '${node}' returned nan values in its 0th output.`;

test.each([
  [logOf('nested_narrow').trim().split('\n').at(-1)!, 'nested-offsets?'],
  ['split_with_sizes expects split_sizes to sum exactly to 528 ...', 'nested-offsets?'],
  ['derivative for aten::narrow is not implemented', 'no-derivative'],
  [
    'derivative for aten::_scaled_dot_product_efficient_attention_backward is not implemented',
    'no-derivative',
  ],
  ['Expected dout_seq_stride == out_seq_stride to be true, but got false.', 'stride-mismatch'],
  [
    nan('ScaledDotProductFlashAttentionBackward0'),
    'logit-range? nonfinite-input? half-overflow? nonfinite-grad?',
  ],
  [
    nan('FlashAttnVarlenFuncBackward'),
    'logit-range? masked-row? nonfinite-input? half-overflow? nonfinite-grad? wrong-gradient?',
  ],
  [NO_CHOICES, 'no-kernel-config?'],
  ['NoValidChoicesError', 'no-kernel-config? no-kernel-config? shared-memory?'],
  ['NoValidChoicesError:\n target: flex_attention', 'no-kernel-config? shared-memory?'],
  [
    `${OVERFLOW} Ignoring this choice.\nNoValidChoicesError:\n target: flex_attention`,
    'shared-memory',
  ],
  [OVERFLOW, 'shared-memory'],
  ['out of resource: shared memory', 'shared-memory'],
  ['No operator found for `memory_efficient_attention_backward` with inputs:', 'no-backend'],
  ['No available kernel', 'no-backend'],
  ['RuntimeError: FlashAttention only supports Ampere GPUs or newer.', 'no-backend'],
  ['RuntimeError: FlashAttention only support fp16 and bf16 data type', 'no-backend'],
  ['RuntimeError: query is not correctly aligned (strideM)', 'stride-mismatch'],
  [
    'Efficient attention cannot produce valid seed and offset outputs when the batch size exceeds (65535).',
    'launch-limit',
  ],
  [
    traceback('m.py', 'forward', 'F.scaled_dot_product_attention(x, x, x)', BAD_LAUNCH),
    'launch-limit?',
  ],
])('%s', (log, causes) => {
  expect(causesIn(explainLog(log).report)).toBe(causes);
});

const HALF = 'RuntimeError: value cannot be converted to type at::Half without overflow';
const LLAMA = '/venv/lib/site-packages/transformers/models/llama/modeling_llama.py';
const MASK_FILL = /^The mask's fill/;

test.each([
  [traceback('m.py', 'forward', 'scores = scores.masked_fill(mask == 0, -1e9)', HALF), MASK_FILL],
  [
    traceback(LLAMA, '_make_causal_mask', 'x = torch.full((n, n), torch.finfo(dtype).min)', HALF),
    MASK_FILL,
  ],
  [traceback('m.py', 'forward', 'x = x.clamp(max=1e9)', HALF), /^A number beyond 65504/],
  [HALF, /^A number beyond 65504/],
  [HALF.replace('at::Half', 'c10::BFloat16'), /^A number beyond 3.39e38 .* on bfloat16/],
  [nan('SoftmaxBackward0'), /a softmax is 0 \/ 0/],
  [logOf('ordinary_nan'), /^Either NaN or Inf reached MulBackward0/],
  [logOf('ordinary_derivative'), /^igamma has no derivative/],
  [`${NO_CHOICES}\n  target: aten.mm.default`, /kernel for aten\.mm\.default/],
  [
    traceback('/attention-study/moe.py', 'forward', 'matmul_kernel[grid](a, b)', OVERFLOW),
    /131,074/,
  ],
  [
    traceback(
      '/tmp/torchinductor_me/a.py',
      '<module>',
      'triton_tem_fused_addmm_0 = compile(',
      OVERFLOW,
    ),
    /131,074/,
  ],
  [overflowOf('_chunk_scan_fwd_kernel_0'), /131,074/],
  [
    traceback('/tmp/torchinductor_me/a.py', 'call', '_chunk_scan_kernel_0.run(buf0)', OVERFLOW),
    /131,074/,
  ],
  [
    `UserWarning: Error detected in SigmoidBackward0. Traceback of forward call that caused the error:
  File "attention.py", line 7, in forward
    h = torch.sigmoid(x)
${traceback('t.py', '<module>', 'loss.backward()', logOf('ordinary_overwritten').trim().split('\n').at(-1)!)}`,
    /^A \[3\] output of Exp, which backward needs/,
  ],
  [traceback('m.py', 'forward', 'pool(x, attention_mask)', BAD_LAUNCH), /^A size that the kernel/],
])('explained with its doubt, where nothing names attention: %s', (log, message) => {
  const { errors, findings } = explainLog(log).report;
  expect(errors).toMatchObject([{ doubt: expect.stringMatching(/another|no part of attention/) }]);
  expect(findings[0]).toMatchObject({ certain: false, message: expect.stringMatching(message) });
  expect(JSON.stringify(findings)).not.toMatch(/flex/i);
});

test.each([
  `Runtime error during autotuning: ${OVERFLOW} Reducing block sizes may help.. Ignoring this choice.`,
  'CUDA error: no kernel image is available for execution on the device',
  'No available kernel for op Conv',
  'No operator found for aten::foo',
  'raise RuntimeError("No available kernel. Aborting execution.")',
  'step 4000 loss nan',
])('not blamed on attention: %s', (log) => {
  expect(explainLog(log).report).toMatchObject({ verdict: 'unchecked', findings: [] });
});

test("a hand-written kernel under torch.compile is not given FlexAttention's tiles", () => {
  const said = (kernel: string) => JSON.stringify(firstIn(overflowOf(kernel)));
  expect(said('triton_tem_fused_0')).toMatch(/flex/i);
  expect(said('_attn_bwd_0')).toContain('131,074');
  expect(said('_attn_bwd_0')).not.toMatch(/flex/i);
});

describe("the view has the error's numbers", () => {
  test('nested offsets', () => {
    expect(viewIn(logOf('nested_narrow'), 'nested').packings[0].steps[0].packing).toMatchObject({
      bufferSize: 528,
      starts: [0, 144],
      sizes: [144, 80],
    });
  });

  test('strides', () => {
    expect(viewIn(logOf('xformers_bias'), 'strides').tensors[0].steps).toMatchObject([
      { dtype: 'float16', shape: [2, 4, 43, 43], strides: [7396, 1849, 43, 1] },
    ]);
    expect(firstIn(logOf('xformers_bias')).fix.summary).toContain('(0, 5))[..., :43]');
    const [{ strides }] = viewIn(logOf('cuda_misaligned_bias'), 'strides').tensors[0].steps;
    expect(strides.slice(1)).toEqual([1849, 43, 1]);
  });

  test.each([
    ['cuda_flash_float32', 'torch', { flash: ['dtype'] }],
    ['xformers_odd_heads', 'xformers', { 'xformers-flash': [expect.stringContaining('head-dim')] }],
    ['xformers_bias', 'xformers', { 'xformers-cutlass': [expect.stringMatching(/mask|bias/)] }],
  ] as const)('the backend table of %s refuses the call too', (name, library, rules) => {
    const { form, versions } = viewIn(logOf(name), 'backends').question;
    const rows = backendTable(form, findGpu('a100')!, versions, library).rows.filter(
      ({ isSwitchedOff }) => !isSwitchedOff,
    );
    expect(rows.map(({ forward }) => forward.state)).toEqual(rows.map(() => 'refuses'));
    const broken = rows.map(({ id, forward }) => [id, forward.breaches.map(({ rule }) => rule)]);
    expect(Object.fromEntries(broken)).toMatchObject(rules);
  });

  test.each([
    ['flex_backward_overflow', 'backward', 128, '2.5', 131_074],
    ['flex_model_overflow', 'forward', 256, '2.10', 151_552],
    ['flex_one_stage_overflow', 'backward', 256, '2.14', 114_688],
  ])('the bytes of %s lead back to the call', (name, direction, qkDim, release, bytes) => {
    const plan = planIn(logOf(name), 'rtx4090');
    expect(plan).toMatchObject({ direction, qkDim, dtype: 'bf16', outcome: 'overflows' });
    expect((plan.fallback ?? plan.fit)?.footprint).toMatchObject({ bytes, basis: 'compiler' });
    expect(firstIn(logOf(name)).message).toContain(release);
  });

  test('a kernel that is not known keeps its two figures', () => {
    expect(viewIn(logOf('own_kernel'), 'overflow')).toMatchObject({ bytes: 14_336, limit: 13_000 });
  });

  test('tiles that were refused', () => {
    expect(planIn(logOf('flex_no_choices'))).toMatchObject({
      torch: '2.6',
      qkDim: 128,
      direction: 'backward',
      outcome: 'refused',
    });
    expect(planIn(logOf('flex_undividing_tile')).options).toEqual({ BLOCK_M: 256 });
  });
});

test('NoValidChoicesError on torch 2.6 is put down to warps, and not to memory', () => {
  const { message, fix } = firstIn(logOf('flex_no_choices'));
  expect(message).toMatch(/2\.6 discards .* 8 warps.*shared memory is not the cause\.$/);
  expect(fix.summary).toContain('max-autotune');
  expect(firstIn(logOf('flex_no_choices'), 'rtx4090').message).toMatch(/next problem.*101,376/);
  expect(firstIn(`PyTorch version: 2.8.0+cu128\n${logOf('flex_no_choices')}`).message).toMatch(
    /^Inductor discarded/,
  );
});

test("the error's limit stands against a GPU that has another", () => {
  expect(firstIn(OVERFLOW, 'h100').message).toContain('not the limit of H100');
  expect(planIn(OVERFLOW, 'h100').outcome).toBe('overflows');
});

test('xformers is told what its nearest operator needs', () => {
  const refusal = (...reasons: string[]) =>
    firstIn(
      `No operator found for \`memory_efficient_attention_forward\` with inputs:
      \`fa2F@0.0.0\` is not supported because:\n${reasons[0]}
      \`cutlassF\` is not supported because:\n${reasons[1]}`,
    );
  const old =
    'requires device with capability > (8, 0) but your GPU has capability (7, 5) (too old)';
  expect(refusal(old, "xFormers wasn't build with CUDA support").fix.summary).toMatch(/^Install/);
  expect(refusal(old, "device=cpu (supported: {'cuda'})").fix.summary).toMatch(/^Move q, k and v/);
  expect(refusal(old, 'attn_bias.shape[-1] % 8 != 0').code).toBe('bias-alignment');
  expect(refusal(old, 'some new rule').message).toContain('cutlassF, says: some new rule');
});

test('under a GradScaler, its own overflow is the first suspect', () => {
  const error = nan('ScaledDotProductEfficientAttentionBackward0');
  const log = traceback('t.py', '<module>', 'scaler.scale(loss).backward()', error);
  expect(firstIn(log).code).toBe('nonfinite-grad');
});

test('an error that a warning quotes is a warning', () => {
  const log = 'm.py:3: UserWarning: kernel failed: No available kernel. Aborting execution.';
  expect(firstIn(log).severity).toBe('warning');
});

test('an error that was caught and logged is in doubt, and the one that ended the run is named', () => {
  const caught = 'WARNING:root:no flash (No available kernel. Aborting execution.), using math';
  const ending = traceback('t.py', '<module>', 'a @ b', 'RuntimeError: shapes differ');
  const { report } = explainLog(`${caught}\nstep 100\n${ending}`);
  expect(causesIn(report)).toBe('no-backend?');
  expect(report.notes).toEqual([expect.stringContaining('RuntimeError: shapes differ')]);
});

test('the error of a fallback is named beside the one that it handled', () => {
  const ending = traceback('t.py', '<module>', 'a @ b', 'RuntimeError: shapes differ');
  const handling = 'During handling of the above exception, another exception occurred:';
  const { notes } = explainLog(`${logOf('cpu_flash_dropout')}\n${handling}\n\n${ending}`).report;
  expect(notes).toEqual([expect.stringContaining('RuntimeError: shapes differ')]);
});

test('"No viable backend" is put down to nested tensors only where they are', () => {
  expect(firstIn(logOf('jagged_causal')).message).toContain('nested');
  expect(JSON.stringify(firstIn(logOf('dense_on_cpu')))).not.toContain('nested');
  expect(firstIn(logOf('dense_on_cpu')).fix.summary).toContain('SDPBackend.MATH');
});

test("a library's attention is named beside the user's line", () => {
  const library = '/venv/lib/site-packages/transformers/integrations/sdpa_attention.py';
  const frame = `  File "${library}", line 54, in forward\n    out = sdpa(query, key, value)\n`;
  const error = `${frame}RuntimeError: No available kernel. Aborting execution.`;
  expect(firstIn(traceback('train.py', '<module>', 'trainer.train()', error))).toMatchObject({
    file: 'train.py',
    line: 7,
    related: [{ file: library, line: 54 }],
  });
});

test("a script's name cannot add to the command that is offered", () => {
  const offered = (file: string) => {
    const log = traceback(file, '<module>', 'attend(x)', 'RuntimeError: No available kernel.');
    return /attnscope check (.*)/.exec(formatExplanation(explainLog(log).report, ''))?.[1];
  };
  expect(['a/t.py', 'my runs/t.py', '$(id).py'].map(offered)).toEqual([
    'a/t.py',
    '"my runs/t.py"',
    'SCRIPT',
  ]);
});

test('a wrapped OutOfResources is read', () => {
  expect(overflowIn(OVERFLOW.replaceAll(' ', '\n  '))).toEqual({
    resource: 'shared memory',
    required: 131_074,
    limit: 101_376,
  });
});
