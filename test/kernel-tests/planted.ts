/** One-line faults for kernels/flash.py. Each passes at batch 1, one head, length 64 and dim 32. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Finding } from '../../extension/protocol/report';

export const FLASH = readFileSync(join(import.meta.dirname, 'kernels', 'flash.py'), 'utf8');

export interface Planted {
  edit: [right: string, wrong: string];
  code: Finding['code'];
  /** The rule, as a model worked it out from the edit. */
  when: RegExp;
  /** The first result that is wrong. */
  tensor?: string;
  /** The finding is on the edited line. */
  isOnItsLine?: boolean;
}

export const PLANTED: Record<string, Planted> = {
  'scores past the last key are not masked': {
    edit: ['scores = tl.where(columns[None, :] < keys, scores, float("-inf"))', 'pass'],
    code: 'wrong-output',
    when: /^(?=.*the key length is not a multiple of (32|BLOCK_N))(?=.*not causal)/,
    tensor: 'out',
  },
  'the load of v has no mask for its rows': {
    edit: [
      'v = tl.load(V + at, inside(columns, keys, dims, value_dim), 0.0)',
      'v = tl.load(V + at, dims[None, :] < value_dim, 0.0)',
    ],
    code: 'wrong-output',
    when: /^the key length is not a multiple of 32$/,
    tensor: 'out',
    isOnItsLine: true,
  },
  'the store of dV has no mask for its rows': {
    edit: ['dv.to(v.dtype), of_v)', 'dv.to(v.dtype), dims[None, :] < value_dim)'],
    code: 'out-of-bounds',
    when: /^the key length is not a multiple of 64$/,
    isOnItsLine: true,
  },
  'the grid leaves out the last partial tile of keys': {
    edit: ['by_key = triton.cdiv(k.size(2), TILE),', 'by_key = k.size(2) // TILE,'],
    code: 'wrong-gradient',
    when: /^the key length is not a multiple of 64, in the last tile only$/,
    tensor: 'dk',
  },
  'the causal mask of the backward pass has no offset': {
    edit: ['<= rows[:, None] + keys - queries)', '<= rows[:, None])'],
    code: 'wrong-gradient',
    when: /^(?=.*the query and key lengths differ)(?=.*it is causal)/,
    tensor: 'dq',
  },
  'query heads are matched to key heads in turn': {
    edit: ['key_head = head // group', 'key_head = head % (heads // group)'],
    code: 'wrong-output',
    when: /^query heads share key heads and the number of key heads is above 1/,
    tensor: 'out',
  },
  'dK and dV take one query head of each group': {
    edit: ['for member in range(group):', 'for member in range(1):'],
    code: 'wrong-gradient',
    when: /^query heads share key heads$/,
    tensor: 'dk',
  },
  "grad_output is read with the output's strides": {
    edit: ['v.stride(), grad.stride()', 'v.stride(), out.stride()'],
    code: 'stride-mismatch',
    when: /^grad_output is not contiguous$/,
  },
  'the backward pass takes the default scale': {
    edit: [
      'ctx.causal, ctx.scale = causal, scale',
      'ctx.causal, ctx.scale = causal, q.size(3) ** -0.5',
    ],
    code: 'wrong-gradient',
    when: /^the scale is not the default/,
    tensor: 'dq',
  },
  'the running maximum starts at 0': {
    edit: [
      'top = tl.full((BLOCK_M,), float("-inf"), tl.float32)',
      'top = tl.zeros((BLOCK_M,), tl.float32)',
    ],
    code: 'logit-range',
    when: /^(all scores are very negative|scores are far from 0)/,
    tensor: 'out',
  },
  'a row with no key is divided by 0': {
    edit: ['out = out / tl.where(total == 0, 1.0, total)[:, None]', 'out = out / total[:, None]'],
    code: 'masked-row',
    when: /^a query has no key to attend to/,
    tensor: 'out',
  },
  'the causal loop ends by the width of a key tile': {
    edit: ['(tl.program_id(0) + 1) * BLOCK_M + keys', '(tl.program_id(0) + 1) * BLOCK_N + keys'],
    code: 'wrong-output',
    when: /^(?=.*it is causal)(?=.*the autotuner picks BLOCK_M=64)/,
    tensor: 'out',
  },
  "the load of q has no mask for the head's width": {
    edit: [
      'q = tl.load(Q + cells(sq, sample, head, rows, dims), inside(rows, queries, dims, dim), 0.0)',
      'q = tl.load(Q + cells(sq, sample, head, rows, dims), rows[:, None] < queries, 0.0)',
    ],
    code: 'wrong-output',
    when: /head dimension is not a power of two|value dimension is above the head dimension/,
    tensor: 'out',
    isOnItsLine: true,
  },
  "the logsumexp is read without the sample's offset": {
    edit: ['(sample * heads + head) * queries + rows', 'head * queries + rows'],
    code: 'wrong-gradient',
    when: /^the batch size is above 1, never in the first sample$/,
    tensor: 'dk',
  },
};

export function plant({ edit: [right, wrong] }: Planted): { source: string; line: number } {
  const parts = FLASH.split(right);
  if (parts.length !== 2) throw new Error(`flash.py has "${right}" ${parts.length - 1} times.`);
  return { source: parts.join(wrong), line: parts[0].split('\n').length };
}

/** What is amiss with the findings on a planted fault, or nothing. */
export function mistakesIn(findings: Finding[], planted: Planted): string[] {
  if (findings.length === 0) return ['missed'];
  const [{ code, line, evidence }] = findings;
  return [
    findings.length > 1 && `${findings.length} findings`,
    code !== planted.code && `code ${code}`,
    !planted.when.test(evidence.when ?? '') && 'another rule',
    planted.tensor && evidence.tensors?.[0] !== planted.tensor && `tensors ${evidence.tensors}`,
    planted.isOnItsLine && line !== plant(planted).line && `line ${line}`,
  ].filter((each) => typeof each === 'string');
}
