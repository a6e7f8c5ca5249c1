/** The body of a script's `attention`, which makes the call, and of `plain`, which it should match. */
import { HIDING_BIAS } from '../../kernels/attention';
import { tensorIn } from '../analysis/read/layouts';
import type { Call } from '../capture/capture';
import type { Written } from '../capture/intent-schema';
import { comment, indented, lines, numbers } from './python';

const SDP_BACKENDS = new Map([
  ['cpu-flash', 'FLASH_ATTENTION'],
  ['flash', 'FLASH_ATTENTION'],
  ['efficient', 'EFFICIENT_ATTENTION'],
  ['cudnn', 'CUDNN_ATTENTION'],
  ['math', 'MATH'],
]);

/** The backend that ran or, where none got that far, those that were allowed. */
export function sdpaCall(call: Call, dropout: number): string[] {
  const { backend = '', enabled = [...SDP_BACKENDS.keys()], causal, grouped, tensors } = call;
  const names = SDP_BACKENDS.has(backend) ? [backend] : enabled;
  const allowed = new Set(names.flatMap((name) => SDP_BACKENDS.get(name) ?? []));
  const isLowerRight = call.variant?.corner === 'bottom-right';
  const given = lines(
    'q, k, v',
    tensors.mask && 'mask',
    isLowerRight && 'causal_lower_right(q.size(-2), k.size(-2))',
    dropout > 0 && `dropout_p=${dropout}`,
    causal && !isLowerRight && 'is_causal=True',
    'scale=SCALE',
    grouped === true && 'enable_gqa=True',
  );
  const made = `F.scaled_dot_product_attention(${given.join(', ')})`;
  const body = call.variant?.packing
    ? [`out = ${made}`, 'return torch.cat(out.unbind(), -2)[None]']
    : [`return ${made}`];
  const backends = [...allowed].map((name) => `SDPBackend.${name}`).join(', ');
  const isRestricted = allowed.size < new Set(SDP_BACKENDS.values()).size;
  return isRestricted ? [`with sdpa_kernel([${backends}]):`, ...indented(body)] : body;
}

/** The steps that the probe followed, each in the dtype that the script had it in. */
export function writtenCall(
  call: Call,
  { product, dtype, isBare, shift, terms }: Written,
): string[] {
  const mask = `mask.to(torch.${dtype})`;
  const shifts = { row: ' - scores.amax(-1, keepdim=True)', global: ' - scores.max()' };
  return lines(
    product.scale === 1
      ? 'scores = q @ k.mT * SCALE'
      : `scores = (q * ${product.scale}) @ k.mT * (SCALE / ${product.scale})`,
    dtype !== product.dtype && `scores = scores.to(torch.${dtype})`,
    softCap(call),
    call.tensors.mask &&
      (terms.some(({ how }) => how === 'fill')
        ? `scores = torch.where(mask <= ${HIDING_BIAS}, ${mask}, scores + ${mask})`
        : `scores = scores + ${mask}`),
    joinSinks(call),
    isBare
      ? [
          `weights = torch.exp(scores${shift ? shifts[shift] : ''})`,
          'weights = weights / weights.sum(-1, keepdim=True)',
        ]
      : 'weights = scores.softmax(-1)',
    `return weights${cutSinks(call)}.to(v.dtype) @ v`,
  );
}

/** A placeholder for a custom kernel, with what the capture knows about it as comments. */
export function kernelSlot({ site, layout, causal, tensors }: Call): string[] {
  const axes = layout && tensorIn(layout, 'q')?.axes;
  const hints = lines(
    `Call ${site.name} here${causal ? ', as causal attention' : ''}, and return its output.`,
    "Every tensor has the run's strides, as a view that ends in (sequence, dim). So must the output.",
    axes && `The kernel took q as (${axes.join(', ')}).`,
    tensors.mask && 'The mask is what the kernel was given, or was measured to apply.',
    tensors.sinks && 'There is one sink for each head: a kernel may want sinks.flatten().',
    site.location && `In the run: ${site.location.text}`,
  );
  return [...hints.flatMap(comment), 'print("Call the kernel in attention().")', 'sys.exit(2)'];
}

export function plainCall(call: Call): string[] {
  const { causal, variant: { packing, corner } = {}, tensors } = call;
  const [heads, keyHeads] = [tensors.q, tensors.k].map(({ shape }) => shape.at(-3) ?? 1);
  const diagonal = corner === 'bottom-right' ? 'k.size(-2) - q.size(-2)' : '';
  const everywhere = 'torch.ones(scores.shape[-2:], dtype=torch.bool, device=DEVICE)';
  const lengthsOf = (offsets: number[]): string =>
    numbers(offsets.slice(1).map((end, item) => end - offsets[item]));
  return lines(
    '"""Textbook attention. A query that sees no key gives zeros."""',
    keyHeads > 1 &&
      keyHeads < heads &&
      'k, v = (each.repeat_interleave(q.size(-3) // each.size(-3), -3) for each in (k, v))',
    'scores = q @ k.mT * SCALE',
    softCap(call),
    tensors.mask &&
      (tensors.mask.dtype === 'bool'
        ? 'scores = scores.masked_fill(~mask, -math.inf)'
        : 'scores = scores + mask'),
    packing
      ? [
          `sizes = zip(${lengthsOf(packing.queryOffsets)}, ${lengthsOf(packing.keyOffsets)})`,
          `items = [torch.ones(size, device=DEVICE)${causal ? '.tril()' : ''} for size in sizes]`,
          'scores = scores.masked_fill(torch.block_diag(*items) == 0, -math.inf)',
        ]
      : causal && [
          `visible = ${everywhere}.tril(${diagonal})`,
          'scores = scores.masked_fill(~visible, -math.inf)',
        ],
    joinSinks(call),
    'empty = scores.isneginf().all(-1, keepdim=True)',
    `return scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)${cutSinks(call)} @ v`,
  );
}

export function definition(name: string, parameters: string[], body: string[]): string {
  return [`def ${name}(${parameters.join(', ')}):`, ...indented(body)].join('\n');
}

function softCap({ variant: { softCap: cap } = {} }: Call): string | false {
  return cap !== undefined && `scores = ${cap} * torch.tanh(scores / ${cap})`;
}

function joinSinks({ tensors }: Call): string | undefined {
  return (
    tensors.sinks &&
    'scores = torch.cat([scores, sinks.to(scores.dtype).expand(*scores.shape[:-1], 1)], -1)'
  );
}

function cutSinks({ tensors }: Call): string {
  return tensors.sinks ? '[..., :-1]' : '';
}
