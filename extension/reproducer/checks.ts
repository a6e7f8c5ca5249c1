/** The end of a script: it makes the call, says what happened, and sets the exit status. */
import { precisionOf } from '../analysis/read/head-group';
import { PLAIN_ERROR_RATIO } from '../analysis/replay/tolerance';
import type { Call } from '../capture/capture';
import { typicalNoise } from '../compare-runs/norms';
import { formatNumber } from '../model/format';
import { sizeOf } from '../model/heads';
import { ERROR_FLOOR } from '../model/precision';
import { indented, lines, opening } from './python';
import type { Derivative, Input, Symptom } from './subject';

export interface Differentiation {
  /** The variables that `attention` takes. */
  inputs: Input[];
  /** The inputs that required a gradient. */
  learned: Input[];
  hasGradOut: boolean;
}

export function raisingCheck(
  { in: stage, exception }: Symptom & { kind: 'raises' },
  { inputs, learned, hasGradOut }: Differentiation,
): string {
  const call = `out = attention(${inputs.join(', ')})`;
  const gradOut = hasGradOut ? 'grad_out' : 'torch.randn_like(out)';
  const leaves = `[${learned.join(', ')}]`;
  const steps: Record<Derivative, string[]> = {
    forward: [call],
    backward: [call, `torch.autograd.grad(out, ${leaves}, ${gradOut})`],
    'second-backward': [
      call,
      `gradients = torch.autograd.grad(out, ${leaves}, ${gradOut}, create_graph=True)`,
      'sum(each.square().sum() for each in gradients).backward()',
    ],
    'forward-mode': [
      `torch.func.jvp(lambda q: attention(${inputs.join(', ')}), (q,), (torch.ones_like(q),))`,
    ],
  };
  return lines(
    learned.map((name) => `${name}.requires_grad_()`),
    'try:',
    indented(steps[stage]),
    'except Exception as error:',
    `    if ${opening(exception.message)} not in str(error):`,
    '        raise  # not what the run raised',
    '    traceback.print_exc()',
    '    print("FAULT: the call raised, as in the run.")',
    '    sys.exit(1)',
    'print("OK: the call did not raise.")',
  ).join('\n');
}

export function numbersCheck(
  call: Call,
  { inputs, learned, hasGradOut }: Differentiation,
  limits: string[],
): string[] {
  const dtype =
    call.reducedMatmul && precisionOf(call) === 'float32' ? 'float16' : precisionOf(call);
  const gradients = hasGradOut ? learned : [];
  const heads = sizeOf(call.tensors.q.shape.slice(0, -2));
  const noises = gradients.flatMap((name) => {
    if (name === 'sinks') return [];
    const noise = typicalNoise(call, name === 'mask' ? 'dbias' : `d${name}`, dtype);
    const inHead = noise / Math.sqrt(heads);
    return inHead > 0 && Number.isFinite(inHead) ? [`"d${name}": ${formatNumber(inHead)}`] : [];
  });
  const results = lines(
    'def results(attend, dtype=None):',
    `    inputs = {${inputs.map((name) => `"${name}": ${name}`).join(', ')}}`,
    '    for name, each in inputs.items():',
    '        cast = each.to(dtype) if dtype and each.is_floating_point() else each',
    '        inputs[name] = cast.detach().requires_grad_(name in LEARNED)',
    '    out = attend(**inputs)',
    gradients.length > 0
      ? [
          '    leaves = [inputs[name] for name in LEARNED]',
          '    gradients = torch.autograd.grad(out, leaves, grad_out.to(out.dtype), materialize_grads=True)',
          '    return {"out": out.detach(), **{f"d{name}": each for name, each in zip(LEARNED, gradients)}}',
        ]
      : '    return {"out": out.detach()}',
  );
  const error = `def norms(values):
    """One for each head."""
    return torch.atleast_2d(values).norm(dim=(-2, -1))`;
  const otherInputs = inputs
    .slice(3)
    .map((name) => `, ${name}`)
    .join('');
  const sinkNoise = `
# A sink's gradient is a sum over all its queries, of terms that cancel.
weights = 1 - plain(q.double(), k.double(), torch.ones_like(v).double()${otherInputs})
squares = norms(weights * grad_out * exact["out"]).square()
NOISE["dsinks"] = TOLERANCE * squares.sum_to_size(sinks.shape[:-2]).sqrt()`;
  const verdict = `LEARNED = [${learned.map((name) => `"${name}"`).join(', ')}]
TOLERANCE = ${ERROR_FLOOR[dtype]}  # for ${dtype}
# What a correct kernel may leave in a head whose terms cancel.
NOISE = {${noises.join(', ')}}
# In place of those, for the head that was found wrong: what rounding can do to its own values.
LIMITS = {${limits.join(', ')}}

exact, in_float32 = results(plain, torch.float64), results(plain, torch.float32)${gradients.includes('sinks') ? sinkNoise : ''}
faults = []
for name, values in results(attention).items():
    if not values.isfinite().all():
        print(f"{name}: {int((~values.isfinite()).sum())} of {values.numel()} are NaN or Inf")
        faults.append(name)
        continue
    gap, plain_gap = norms(values - exact[name]), norms(in_float32[name] - exact[name])
    size = norms(exact[name])
    allowed = torch.maximum(TOLERANCE * size, ${PLAIN_ERROR_RATIO} * plain_gap) + NOISE.get(name, 0)
    for (result, head), limit in LIMITS.items():
        if result == name:
            allowed[head] = limit
    worst = (gap / allowed).nan_to_num(0).argmax()
    ours, plains, true = (each.flatten()[worst].item() for each in (gap, plain_gap, size))
    unit, kind = (true, "") if true else (1, " (a norm: the exact result is zero)")
    print(f"{name}: error {ours / unit:.2g}{kind}, against {plains / unit:.2g} in plain float32 attention")
    if (gap > allowed).any():
        faults.append(name)
print(f"FAULT in {', '.join(faults)}." if faults else "OK: the call agrees with float64 attention.")
sys.exit(1 if faults else 0)`;
  return [results.join('\n'), error, verdict];
}
