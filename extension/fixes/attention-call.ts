/** Finds the call of a known attention function or layer on a line. */
import { type Call, callsOnLine } from './calls';
import { declineUnless, only } from './declined';
import type { Draft } from './draft';
import { makerOf } from './layer-maker';

interface Form {
  path: RegExp;
  /** The positional parameters, as far as any edit needs them. */
  parameters: string[];
}

const FUNCTIONS = {
  sdpa: {
    path: /^torch\.(nn\.functional|_C\._nn)\.scaled_dot_product_attention$/,
    parameters: ['query', 'key', 'value', 'attn_mask', 'dropout_p', 'is_causal'],
  },
  xformers: {
    path: /^xformers\.ops\.(fmha\.)?memory_efficient_attention$/,
    parameters: ['query', 'key', 'value', 'attn_bias', 'p'],
  },
  flash: { path: /^flash_attn[\w.]*\.flash_attn_func$/, parameters: ['q', 'k', 'v', 'dropout_p'] },
  'flash-packed': {
    path: /^flash_attn[\w.]*\.flash_attn_qkvpacked_func$/,
    parameters: ['qkv', 'dropout_p'],
  },
} satisfies Record<string, Form>;

const DECODER = [
  'tgt',
  'memory',
  'tgt_mask',
  'memory_mask',
  'tgt_key_padding_mask',
  'memory_key_padding_mask',
];

/** By their name in torch.nn, the parameters of `forward`. */
const LAYERS: Partial<Record<string, string[]>> = {
  MultiheadAttention: ['query', 'key', 'value', 'key_padding_mask', 'need_weights', 'attn_mask'],
  TransformerEncoderLayer: ['src', 'src_mask', 'src_key_padding_mask'],
  TransformerEncoder: ['src', 'mask', 'src_key_padding_mask'],
  TransformerDecoderLayer: DECODER,
  TransformerDecoder: DECODER,
};

export type AttentionCall = { call: Call; parameters: string[] } & (
  | { kind: keyof typeof FUNCTIONS }
  /** `maker` is the call that made the layer. */
  | { kind: 'layer'; maker: Call }
);

export function attentionCallOn(draft: Draft): AttentionCall {
  return only(
    callsOnLine(draft).flatMap((call) => recognised(draft, call) ?? []),
    'attention call',
  );
}

export function sdpaCallOn(draft: Draft): Call {
  const { kind, call } = attentionCallOn(draft);
  declineUnless(kind === 'sdpa', 'the line does not call scaled_dot_product_attention itself');
  return call;
}

/** The name in torch.nn of the layer that it makes. */
export function layerMadeBy({ path = '' }: Call): string | undefined {
  return /^torch\.nn\.(\w+)$/.exec(path)?.[1];
}

function recognised(draft: Draft, call: Call): AttentionCall | undefined {
  const { path = '' } = call;
  for (const [kind, form] of Object.entries(FUNCTIONS) as [keyof typeof FUNCTIONS, Form][]) {
    const { parameters } = form;
    if (form.path.test(path)) return { kind, parameters, call: call.taking(...parameters) };
  }
  const maker = makerOf(draft, call.callee);
  const parameters = maker && LAYERS[layerMadeBy(maker) ?? ''];
  return Array.isArray(parameters) && maker
    ? { kind: 'layer', maker, parameters, call: call.taking(...parameters) }
    : undefined;
}
