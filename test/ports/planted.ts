/** Edits of the ports in this folder: faults with the cause that they are, and rewrites that are none. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { CauseCode, RunComparison } from '../../extension/protocol/comparison';

export type Family = 'llama' | 'qwen3' | 'gpt2';

export interface Edit {
  /** Each replaces the only occurrence of a text. */
  changes: [from: string, to: string][];
  code?: CauseCode;
  /** A text on the line to blame. By default that is the first line that was changed. */
  blamed?: string;
  /** For a fault that has no cause: a text on the line of B's first differing result. */
  differsAt?: string;
}

const edit = (code: CauseCode | undefined, from: string, to: string, blamed?: string): Edit => ({
  code,
  changes: [[from, to]],
  blamed,
});
const outside = (from: string, to: string, differsAt = to): Edit => ({
  changes: [[from, to]],
  differsAt,
});

const SCALE = 'scores = scores / math.sqrt(self.dim)';
const HIDDEN = 'torch.ones(length, length, dtype=torch.bool).triu(1)';
const ROTATE = 'q, k = rotate(q, cos, sin), rotate(k, cos, sin)';
const NEIGHBOURS: Edit['changes'] = [
  ['x.chunk(2, dim=-1)', 'x[..., ::2], x[..., 1::2]'],
  [
    'torch.cat([left * cos - right * sin, right * cos + left * sin], dim=-1)',
    'torch.stack([left * cos - right * sin, right * cos + left * sin], -1).flatten(-2)',
  ],
];
const PERMUTED: Edit['changes'] = [
  [
    'torch.cat([q, k, v])',
    'torch.cat([*(each.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2) for each in (q, k)), v])',
  ],
];
const STATIC_CACHE: Edit['changes'] = [
  [
    '        k, v = (each.repeat',
    `        keys, values = k.new_zeros(2, batch, self.kv_heads, length + 5, self.dim)
        keys[:, :, torch.arange(length)] = k
        values[:, :, :length].copy_(v)
        k, v = keys, values
        k, v = (each.repeat`,
  ],
  ['torch.ones(length, length,', 'torch.ones(length, length + 5,'],
];
const SDPA = 'F.scaled_dot_product_attention(q, k, v, is_causal=True)';
const masked = (mask: string) => `F.scaled_dot_product_attention(q, k, v, attn_mask=${mask})`;

export const FAULTS: Record<Family, Record<string, Edit>> = {
  llama: {
    'the scale is 1/d': edit('scale', SCALE, 'scores = scores / self.dim'),
    'the scale is applied twice': edit(
      'scale',
      'scores = q @',
      'q = q * self.dim**-0.5\n        scores = q @',
    ),
    'the scores are capped': edit(
      'soft-cap',
      '        hidden = ',
      '        scores = 4 * torch.tanh(scores / 4)\n        hidden = ',
    ),
    'a query sees the next key': edit('mask', '.triu(1)', '.triu(2)'),
    'there is a window': edit(
      'mask',
      HIDDEN,
      `${HIDDEN} | torch.ones(length, length, dtype=torch.bool).tril(-8)`,
    ),
    'the last layer alone has a window': {
      code: 'mask',
      changes: [
        [
          '        scores = scores.masked',
          '        hidden = hidden | hidden.T.tril(-8) if self.is_last else hidden\n        scores = scores.masked',
        ],
        [
          '    model.load_state',
          '    for block in model.blocks:\n        block.attention.is_last = block is model.blocks[-1]\n    model.load_state',
        ],
      ],
    },
    'distant keys are penalised': edit(
      'bias',
      '        scores = scores.masked',
      '        scores = scores + 0.2 * torch.arange(length, dtype=x.dtype)\n        scores = scores.masked',
    ),
    'grouped heads are tiled': edit(
      'head-grouping',
      'repeat_interleave(self.heads // self.kv_heads, dim=1)',
      'repeat(1, self.heads // self.kv_heads, 1, 1)',
    ),
    'grouped heads are joined to themselves, after a static cache': {
      code: 'head-grouping',
      changes: [
        ...STATIC_CACHE,
        [
          'each.repeat_interleave(self.heads // self.kv_heads, dim=1)',
          'torch.cat([each] * (self.heads // self.kv_heads), 1)',
        ],
      ],
      blamed: 'torch.cat([each]',
    },
    'hidden scores are set to -1e-9': edit('mask', 'hidden, -math.inf', 'hidden, -1e-9'),
    'the mask is inverted': {
      code: 'mask',
      changes: [['hidden, -math.inf', '~hidden, -math.inf']],
    },
    'the masked scores are discarded': edit(
      'mask',
      'scores = scores.masked_fill',
      'scores.masked_fill',
    ),
    'sines and cosines are exchanged': edit(
      'rotary-direction',
      'left * cos - right * sin, right * cos + left * sin',
      'left * sin - right * cos, right * sin + left * cos',
    ),
    'k and v are exchanged': edit('head-layout', 'q, k, v = self.qkv', 'q, v, k = self.qkv'),
    'q is viewed with no transpose': edit(
      'head-layout',
      'q.view(batch, length, self.heads, self.dim).transpose(1, 2)',
      'q.reshape(batch, self.heads, length, self.dim)',
    ),
    'the heads are joined with no transpose': edit(
      'head-layout',
      'mixed.transpose(1, 2).reshape',
      'mixed.reshape',
    ),
    'q and k are normalised': edit(
      'qk-norm',
      '        if self.has_norms:\n            q, k =',
      '        q, k = (F.rms_norm(each, [self.dim], eps=1e-6) for each in (q, k))\n        if self.has_norms:\n            q, k =',
    ),
    'k is not rotated': edit('rotary-missing', ROTATE, 'q = rotate(q, cos, sin)', 'k = k.view('),
    'neither is rotated': edit('rotary-missing', ROTATE, 'pass', 'q = q.view('),
    'neighbours are paired': { code: 'rotary-pairing', changes: NEIGHBOURS },
    'neighbours are paired in a helper': {
      code: 'rotary-pairing',
      blamed: 'x[..., 1::2]',
      changes: [
        [
          'left, right = x.chunk(2, dim=-1)',
          'turned = lambda: torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)',
        ],
        [
          NEIGHBOURS[1][0],
          'x * cos.repeat_interleave(2, -1) + turned() * sin.repeat_interleave(2, -1)',
        ],
      ],
    },
    'the weights are permuted for neighbours': {
      code: 'rotary-pairing',
      changes: PERMUTED,
      blamed: 'x.chunk(2',
    },
    'the rotation is reversed': edit(
      'rotary-direction',
      'left * cos - right * sin, right * cos + left * sin',
      'left * cos + right * sin, right * cos - left * sin',
    ),
    'a minus sign is lost': edit(
      'rotary-direction',
      'left * cos - right * sin',
      'left * cos + right * sin',
    ),
    'the base is another': edit('rotary-frequencies', 'base ** -', '500.0 ** -'),
    'positions are divided by 4': edit(
      'rotary-frequencies',
      'torch.outer(positions, ',
      'torch.outer(positions / 4, ',
    ),
    'half of each head is rotated': {
      code: 'rotary-frequencies',
      changes: [
        [
          '    left, right = x.chunk(2, dim=-1)',
          '    (left, right), rest = x.chunk(2, dim=-1)[0].chunk(2, dim=-1), x.chunk(2, dim=-1)[1]\n    cos, sin = cos[:, ::2], sin[:, ::2]',
        ],
        ['left * sin], dim=-1)', 'left * sin, rest], dim=-1)'],
      ],
    },
    "k's positions are one further": {
      code: 'position-offset',
      changes: [
        [ROTATE, 'q, k = rotate(q, cos[:-1], sin[:-1]), rotate(k, cos[1:], sin[1:])'],
        ['torch.arange(ids.size(1))', 'torch.arange(ids.size(1) + 1)'],
      ],
    },
    'the angles are in bfloat16': edit(
      'precision',
      'torch.outer(positions, self.frequencies)',
      'torch.outer(positions.bfloat16(), self.frequencies.bfloat16())',
    ),
    'the softmax is in bfloat16': edit(
      'precision',
      'scores.float().softmax',
      'scores.bfloat16().softmax',
    ),
    'the last norm is left out': outside('x = self.last_norm(x)', 'pass', 'self.head(x)'),
    'the activation is another': outside('F.silu(gate)', 'F.gelu(gate)'),
    'a norm has another epsilon': outside('+ self.epsilon)', '+ 1e-3)'),
  },
  qwen3: {
    'q and k are not normalised': edit(
      'qk-norm',
      'q, k = self.q_norm(q), self.k_norm(k)',
      'pass',
      'self.qkv(x)',
    ),
    'they are normalised after the rotation': {
      code: 'qk-norm',
      blamed: 'wide.square()',
      changes: [
        ['q, k = self.q_norm(q), self.k_norm(k)', 'pass'],
        [ROTATE, 'q, k = self.q_norm(rotate(q, cos, sin)), self.k_norm(rotate(k, cos, sin))'],
      ],
    },
    'neighbours are paired': { code: 'rotary-pairing', changes: NEIGHBOURS },
  },
  gpt2: {
    'there is no scale': edit('scale', SDPA, SDPA.replace(')', ', scale=1.0)')),
    'it is not causal': edit('mask', SDPA, SDPA.replace('True', 'False')),
    'the mask is added as ones and zeros': edit(
      'mask',
      SDPA,
      masked('torch.ones(length, length).tril()'),
    ),
    'there are ALiBi slopes': edit(
      'bias',
      SDPA,
      masked(
        '(0.5 ** torch.arange(heads).view(-1, 1, 1) * torch.arange(length)).masked_fill(torch.ones(length, length).triu(1) > 0, -torch.inf)',
      ),
    ),
    'each head has its own q, k and v side by side': edit(
      'head-layout',
      'c_attn").chunk(3, dim=-1)',
      'c_attn").unflatten(-1, (heads, 3, -1)).unbind(-2)',
    ),
    'heads are the inner axis': edit(
      'head-layout',
      'length, heads, -1).transpose(1, 2)',
      'length, -1, heads).permute(0, 3, 1, 2)',
    ),
    "v's heads are reversed": edit(
      'head-grouping',
      '    mixed = ',
      '    v = v.flip(1)\n    mixed = ',
    ),
    'positions start at 1': edit(
      'position-offset',
      'torch.arange(ids.size(1))',
      'torch.arange(1, ids.size(1) + 1)',
    ),
    'attention is in float16': edit(
      'precision',
      SDPA,
      'F.scaled_dot_product_attention(q.half(), k.half(), v.half(), is_causal=True).float()',
    ),
    'the last norm is left out': outside(
      'x = norm(x, weights, "ln_f")',
      'pass',
      'return x @ weights["wte',
    ),
    'GELU is exact': outside('F.gelu(inner, approximate="tanh")', 'F.gelu(inner)'),
  },
};

/** The second may be in a later layer, or outside attention. */
export const PAIRS: Record<Family, [string, string][]> = {
  llama: [
    ['neighbours are paired', 'the scale is 1/d'],
    ['neighbours are paired', 'the base is another'],
    ['the rotation is reversed', 'the base is another'],
    ['the base is another', 'grouped heads are tiled'],
    ['grouped heads are tiled', 'there is a window'],
    ['k and v are exchanged', 'the scale is 1/d'],
    ['q is viewed with no transpose', 'the rotation is reversed'],
    ['q and k are normalised', 'positions are divided by 4'],
    ['k is not rotated', 'the scores are capped'],
    ['the scale is 1/d', 'distant keys are penalised'],
    ['the scores are capped', 'a query sees the next key'],
    ["k's positions are one further", 'the scale is applied twice'],
    ['half of each head is rotated', 'the softmax is in bfloat16'],
    ['the base is another', 'the last layer alone has a window'],
    ['the scale is 1/d', 'the last norm is left out'],
    ['grouped heads are tiled', 'the heads are joined with no transpose'],
  ],
  qwen3: [['q and k are not normalised', 'neighbours are paired']],
  gpt2: [
    ['heads are the inner axis', 'there is no scale'],
    ["v's heads are reversed", 'it is not causal'],
    ['positions start at 1', 'there is no scale'],
    ['each head has its own q, k and v side by side', 'there are ALiBi slopes'],
    ['it is not causal', 'GELU is exact'],
  ],
};

const IN_BFLOAT16: Edit = {
  changes: [['load(config, weights)(ids)', 'load(config, weights).bfloat16()(ids)']],
};

export const REWRITES: Record<Family, Record<string, Edit>> = {
  llama: {
    'as it is': { changes: [] },
    'in bfloat16': IN_BFLOAT16,
    'neighbours, with the weights permuted to suit': { changes: [...NEIGHBOURS, ...PERMUTED] },
    'complex numbers, with the weights permuted to suit': {
      changes: [
        [
          'left, right = x.chunk(2, dim=-1)',
          'pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))',
        ],
        [NEIGHBOURS[1][0], 'torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(-2)'],
        ...PERMUTED,
      ],
    },
    'all positions start at 5': edit(
      undefined,
      'torch.arange(ids.size(1))',
      '5 + torch.arange(ids.size(1))',
    ),
    'the scale is folded into the weights': {
      changes: [
        [SCALE, 'pass'],
        ['torch.cat([q, k, v])', 'torch.cat([q * config.head_dim**-0.5, k, v])'],
      ],
    },
    'with a static cache': { changes: STATIC_CACHE },
    'the queries of a group share one matrix': {
      changes: [
        [
          'k, v = (each.repeat_interleave(self.heads // self.kv_heads, dim=1) for each in (k, v))',
          'q = q.reshape(batch, self.kv_heads, -1, self.dim)',
        ],
        [HIDDEN, `${HIDDEN}.repeat(self.heads // self.kv_heads, 1)`],
        ['mixed.transpose(1, 2)', 'mixed.view(batch, self.heads, length, -1).transpose(1, 2)'],
      ],
    },
    'the backend groups the heads': {
      changes: [
        [
          'k, v = (each.repeat',
          'mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)\n        return self.out(mixed.transpose(1, 2).flatten(2))\n        k, v = (each.repeat',
        ],
      ],
    },
  },
  qwen3: { 'as it is': { changes: [] }, 'in bfloat16': IN_BFLOAT16 },
  gpt2: {
    'as it is': { changes: [] },
    'under autocast': edit(
      undefined,
      'with torch.no_grad():',
      'with torch.no_grad(), torch.autocast("cpu"):',
    ),
    'with gradients on': edit(
      undefined,
      'with torch.no_grad():',
      'if [each.requires_grad_() for each in weights.values()]:',
    ),
  },
};

export interface Port {
  source: string;
  /** The line that each edit should be blamed on. */
  lines: number[];
}

/** A script that loads what reference.py saved to `file`, and calls the edited port once. */
export function portWith(family: Family, edits: Edit[], file: string): Port {
  const own = readFileSync(
    join(import.meta.dirname, family === 'gpt2' ? 'gpt2.py' : 'llama.py'),
    'utf8',
  );
  let source = `${own}

torch.nn.Linear.reset_parameters = torch.nn.Embedding.reset_parameters = lambda _: None
config, weights, ids = torch.load(${JSON.stringify(file)}, weights_only=False, mmap=True)
with torch.no_grad():
    load(config, weights)(ids)
`;
  for (const [from, to] of edits.flatMap(({ changes }) => changes)) {
    if (source.split(from).length !== 2) throw new Error(`The port has not exactly one "${from}".`);
    source = source.replace(from, () => to);
  }
  const lines = edits.map(({ changes, blamed, differsAt }) => {
    const text = blamed ?? differsAt ?? changes.at(0)?.[1].split('\n')[0] ?? '';
    return source.split('\n').findIndex((line) => line.includes(text)) + 1;
  });
  return { source, lines };
}

/** What a comparison says, in the form of `expectedOf`. A fault with no cause is given by its line. */
export function foundIn({ first }: RunComparison): string[] {
  const causes = first?.cause ? [first.cause, ...first.otherCauses] : [];
  const modules = [first?.module, first?.afterwards?.module].flatMap(
    (each) => each?.sides[1] ?? [],
  );
  return [
    ...causes.map(({ code, line }) => `${code}:${line}`),
    ...modules.map(({ line }) => `line ${line}`),
  ];
}

export function expectedOf(edits: Edit[], { lines }: Port): string[] {
  return edits.flatMap(({ code, differsAt }, at) => {
    if (code) return `${code}:${lines[at]}`;
    return differsAt ? `line ${lines[at]}` : [];
  });
}

export interface Case {
  family: Family;
  name: string;
  edits: Edit[];
}

export function casesOf(family: Family): Record<'rewrites' | 'faults' | 'pairs', Case[]> {
  const singles = (all: Record<string, Edit>) =>
    Object.entries(all).map(([name, each]) => ({ family, name, edits: [each] }));
  return {
    rewrites: singles(REWRITES[family]),
    faults: singles(FAULTS[family]),
    pairs: PAIRS[family].map((names) => ({
      family,
      name: names.join(', and '),
      edits: names.map((name) => FAULTS[family][name]),
    })),
  };
}
