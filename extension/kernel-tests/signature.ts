/** What the names of a kernel's parameters say that they are for. */
import { QKV_NAMES } from '../model/roles';
import type { Stated } from './comment';
import type { SignatureParameter, Subject } from './worker';

/** The first that matches a name, in lower case, decides. */
const ROLES = {
  ...QKV_NAMES,
  causal: /^(is_|use_)?causal(_mask|_masking)?$/,
  scale: /^((sm|softmax|qk|attn|attention)_)?scal(e|ing)(_factor)?$/,
  keyOffsets: /^cu_(seqlens|seq_lens|seq)_(k|kv)$/,
  offsets: /^(cu_(seqlens|seq_lens|seq)(_q)?|(seq_)?offsets)$/,
  longestKeys: /^max_(seqlen|seq_len|length)_(k|kv)$|^max_k$/,
  longest: /^max_(seqlen|seq_len|length|len)(_q)?$|^max_[qs]$/,
  mask: /^(?!block_|dropout_|head_|use_|has_)\w*mask$|^((kv|k|key|seq)_?)?(lens|lengths|seqlens)$/,
  bias: /^((attn|attention|score|pos|position|rel|pair)_)?bias$/,
  window: /^((sliding|local|left)_)?window(_size|_length|_len)?(_left)?$/,
  softCap: /^((logits?|attn_logit)_)?soft_?cap(ping)?$/,
  dropout: /^((attn|attention|p)_)?drop(out)?(_p|_prob|_rate)?$/,
  isGrouped: /^enable_gqa$/,
  keyHeads: /^(n|num)_(kv|key_value)_heads?$/,
  heads: /^((n|num)_?(attention_)?)?heads?$/,
  headDim: /^(head_(dim|size)|d_head|dim_head|d_k)$/,
  width: /^(embed_dim|d_model|hidden_size)$/,
} as const;

export type Role = keyof typeof ROLES;

export interface Argument extends SignatureParameter {
  owner: 'call' | 'constructor';
  role?: Role;
  /** Python source from the user's comment. */
  value?: string;
}

const HIDDEN = ['q', 'k', 'v'].map((name) => ({ name, isPositional: true }));
const OF_CALL_ONLY: Role[] = ['q', 'k', 'v', 'mask', 'bias', 'offsets', 'keyOffsets', 'longest'];

export function parametersOf(subject: Subject): Argument[] {
  return [
    ...(subject.parameters ?? HIDDEN).map((each) => ({ ...each, owner: 'call' as const })),
    ...(subject.constructorParameters ?? []).map((each) => ({
      ...each,
      owner: 'constructor' as const,
    })),
  ];
}

/** A role goes to the first parameter that suits it, unless a comment gives that one a value. */
export function argumentsOf(subject: Subject, { values }: Stated): Argument[] {
  const taken = new Set<Role>();
  const named = parametersOf(subject).map((each): Argument => {
    if (values.has(each.name)) return { ...each, value: values.get(each.name) };
    const role = (Object.keys(ROLES) as Role[]).find((one) =>
      ROLES[one].test(each.name.toLowerCase()),
    );
    const isMisplaced = role && each.owner === 'constructor' && OF_CALL_ONLY.includes(role);
    const isSwitch = (role === 'mask' || role === 'bias') && /True|False/.test(each.default ?? '');
    if (!role || taken.has(role) || isMisplaced || isSwitch) return each;
    taken.add(role);
    return { ...each, role };
  });
  const roles = ['q', 'k', 'v'] as const;
  if (roles.some((role) => taken.has(role))) return named;
  // With other names, the first three required parameters are taken for them.
  const first = named.slice(0, 3).filter((each) => each.owner === 'call' && !each.default);
  return named.map((each, at) =>
    first.length === 3 && at < 3 && first.every(({ role }) => !role)
      ? { ...each, role: roles[at] }
      : each,
  );
}
