/** The arguments of the attention call on a line, as expressions that a debugger can evaluate. */
import type { SyntaxNode } from '@lezer/common';
import { nodesIn } from '../python/nodes';
import { type Call, callsAroundLine } from './calls';
import { Declined, declineUnless, only } from './declined';
import { Draft } from './draft';

export interface CallArguments {
  /** By q, k, v, mask, dropout, causal, scale and grouped. */
  expressions: Record<string, string>;
  axes: 'heads-first' | 'sequence-first';
  corner?: 'bottom-right';
}

interface Form extends Omit<CallArguments, 'expressions'> {
  /** Its parameters in order, each with its role. Null is one that a replay would not follow. */
  parameters: Record<string, string | null>;
  defaults?: Record<string, string>;
}

const FORMS: Record<string, Form> = {
  scaled_dot_product_attention: {
    axes: 'heads-first',
    parameters: {
      query: 'q',
      key: 'k',
      value: 'v',
      attn_mask: 'mask',
      dropout_p: 'dropout',
      is_causal: 'causal',
      scale: 'scale',
      enable_gqa: 'grouped',
    },
    defaults: { grouped: 'False' },
  },
  flash_attn_func: {
    axes: 'sequence-first',
    corner: 'bottom-right',
    parameters: {
      q: 'q',
      k: 'k',
      v: 'v',
      dropout_p: 'dropout',
      softmax_scale: 'scale',
      causal: 'causal',
      window_size: null,
      softcap: null,
      alibi_slopes: null,
    },
  },
};

/** Functions and tensor methods that change nothing, and draw no random number. */
const PURE =
  /^(view|view_as|reshape|transpose|permute|movedim|contiguous|clone|detach|(un)?squeeze|(un)?flatten|expand|expand_as|repeat|repeat_interleave|narrow|chunk|split|unbind|cat|stack|to|type_as|float|half|bfloat16|double|bool|int|size|dim|len|sqrt|rearrange|logical_not|masked_fill|tril|triu|causal_lower_right|causal_upper_left)$/;
const HAS_EFFECTS = /^(Named|Await|Yield|Lambda)Expression$|Comprehension/;

/** `line` is from 1. Undefined if it has no such call. */
export function callArgumentsOn(
  source: string,
  line: number,
): CallArguments | { declined: string } | undefined {
  const lines = source.split(/\r?\n/);
  if (line < 1 || line > lines.length) return undefined;
  const from = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
  const draft = new Draft(lines.join('\n'), { from, to: from + lines[line - 1].length });
  const found = callsAroundLine(draft).flatMap((call) => {
    const name = lastName(call.path ?? draft.source.dottedName(call.callee));
    return Object.hasOwn(FORMS, name) ? [{ call, form: FORMS[name] }] : [];
  });
  if (found.length === 0) return undefined;
  try {
    const distinct = new Map(found.map((each) => [each.call.node.from, each]));
    const { call, form } = only([...distinct.values()], 'attention call');
    const { axes, corner } = form;
    return { axes, corner, expressions: expressionsOf(draft, call, form) };
  } catch (error) {
    if (error instanceof Declined) return { declined: error.message };
    throw error;
  }
}

function lastName(dotted = ''): string {
  return dotted.slice(dotted.lastIndexOf('.') + 1);
}

function expressionsOf(
  draft: Draft,
  written: Call,
  { parameters, defaults }: Form,
): Record<string, string> {
  const call = written.taking(...Object.keys(parameters));
  const given = Object.entries(parameters).flatMap(([name, role], at) => {
    const value = at < 3 ? call.required(name) : call.given(name);
    if (!value) return [];
    declineUnless(role, `the replay would leave out ${name}`);
    declineUnless(isPure(draft, value), `evaluating its ${name} could change the program`);
    return [[role, onOneLine(draft, value)] as const];
  });
  const expressions = Object.fromEntries(given);
  return { ...expressions, ...defaults, ...expressions };
}

function isPure(draft: Draft, value: SyntaxNode): boolean {
  return nodesIn(value).every(({ name, firstChild: callee }) => {
    if (name !== 'CallExpression' || !callee) return !HAS_EFFECTS.test(name);
    // A module's own `self.split(x)` is no tensor method.
    const isOwn = callee.firstChild !== null && draft.textOf(callee.firstChild) === 'self';
    return !isOwn && PURE.test(draft.textOf(callee.lastChild ?? callee));
  });
}

function onOneLine(draft: Draft, value: SyntaxNode): string {
  const comments = nodesIn(value).filter(({ name }) => name === 'Comment');
  return comments
    .reduceRight(
      (text, { from, to }) => text.slice(0, from - value.from) + text.slice(to - value.from),
      draft.textOf(value),
    )
    .replace(/\\?\n\s*/g, ' ');
}
