/** The calls in a Python file that train or attend. */
import type { SyntaxNode } from '@lezer/common';
import { codeOf, Excerpt, statementsOf } from './excerpt';
import { type Binding, PythonSource } from './syntax';

export interface Target {
  kind: 'training' | 'attention';
  offset: number;
  isFlex: boolean;
}

const FLEX = /^torch\.nn\.attention\.flex_attention\.flex_attention$/;
const ATTENTION_FUNCTIONS = [
  /^torch\.(nn\.functional|_C\._nn)\.(scaled_dot_product_attention|multi_head_attention_forward)$/,
  FLEX,
  /^flash_attn[\w.]*\.flash_attn_(\w*func|with_kvcache)$/,
  /^torch\.nn\.attention\.varlen\.varlen_attn$/,
  /^xformers\.ops\.(fmha\.)?memory_efficient_attention$/,
];
const ATTENTION_MODULE =
  /^torch\.nn\.(modules\.\w+\.)?(MultiheadAttention|Transformer((En|De)coder(Layer)?)?)$/;
const OTHER_FRAMEWORKS = /^(sklearn|scipy|statsmodels|xgboost|lightgbm|catboost|tensorflow|umap)\./;

/** The last part of every name above, and the methods that train. */
const OWN_NAMES = [
  'scaled_dot_product_attention|multi_head_attention_forward|flex_attention',
  String.raw`flash_attn_(?:\w*func|with_kvcache)|varlen_attn|memory_efficient_attention`,
  'MultiheadAttention|Transformer(?:(?:En|De)coder(?:Layer)?)?',
  'backward|manual_backward|fit|train',
];
const OWNER = new RegExp(String.raw`\b(\w+)(?:\.\w+){0,3}?\.(?:${OWN_NAMES.join('|')})\b`, 'g');
const IMPORT = /^(?:import|from)\s/;
/** With its body on the lines below, it neither calls nor binds anything. */
const HEADER = /^(?:class|def)\s[^]*:\s*$/;
const ASSIGNED = /^(?:self\.)?(\w+)\s*[:=]/;

/** As `targetsOf`, parsing only the statements that use one of those names or an alias of one. */
export function targetsIn(text: string): Target[] {
  const statements = statementsOf(text).filter(({ text }) => !HEADER.test(text));
  const names = new Set(OWN_NAMES);
  for (;;) {
    const used = new RegExp(String.raw`(?<!\w)(?:${[...names].join('|')})(?!\w|\s*=[^=])`);
    const users = new Set(
      statements.filter(({ text }) => used.test(text) && used.test(codeOf(text))),
    );
    const owners = new Set(
      [...users].flatMap(({ text }) =>
        [...text.matchAll(OWNER)].flatMap(([chain]) => chain.split('.')),
      ),
    );
    const wanted = new Set(
      statements.filter((each) => {
        const assigned = ASSIGNED.exec(each.text)?.[1] ?? '';
        return users.has(each) || owners.has(assigned) || names.has(assigned);
      }),
    );
    const words = new Set([...wanted].flatMap(({ text }) => text.match(/\w+/g) ?? []));
    const excerpt = new Excerpt(
      statements.filter((each) => wanted.has(each) || importsAny(each.text, words)),
    );
    const source = new PythonSource(excerpt.text);
    const aliases = source.namesBoundTo(leadsToTarget).filter((name) => !used.test(name));
    if (aliases.length === 0) {
      return targetsOf(source).map((target) => ({
        ...target,
        offset: excerpt.offsetInSource(target.offset),
      }));
    }
    for (const alias of aliases) names.add(alias);
  }
}

function importsAny(statement: string, words: Set<string>): boolean {
  if (!IMPORT.test(statement)) return false;
  const clauses = statement.slice(statement.search(/\bimport\b/) + 'import'.length);
  return clauses.includes('*') || clauses.split(/\W+/).some((word) => words.has(word));
}

export function targetsOf(source: PythonSource): Target[] {
  const targets: Target[] = [];
  source.tree.iterate({
    enter(call) {
      const callee = call.name === 'CallExpression' && call.node.firstChild;
      const kind = callee && kindOf(callee, source);
      if (!kind) return;
      const isFlex = FLEX.test(source.resolve(callee)?.path ?? '');
      targets.push({ kind, offset: call.from, isFlex });
    },
  });
  return targets;
}

function kindWhenCalled({ path, isInstance }: Binding): Target['kind'] | undefined {
  const patterns = isInstance ? [ATTENTION_MODULE] : ATTENTION_FUNCTIONS;
  if (patterns.some((pattern) => pattern.test(path))) return 'attention';
  return path === 'torch.autograd.backward' ? 'training' : undefined;
}

function leadsToTarget(binding: Binding): boolean {
  return kindWhenCalled(binding) !== undefined || ATTENTION_MODULE.test(binding.path);
}

function kindOf(callee: SyntaxNode, source: PythonSource): Target['kind'] | undefined {
  const called = source.resolve(callee);
  const kind = called && kindWhenCalled(called);
  if (kind || callee.name !== 'MemberExpression' || callee.lastChild?.name !== 'PropertyName')
    return kind;

  const receiver = source.resolve(callee.firstChild)?.path ?? '';
  switch (source.textOf(callee.lastChild)) {
    case 'backward':
      return receiver === 'super' ? undefined : 'training';
    case 'manual_backward':
      return 'training';
    case 'fit':
      return OTHER_FRAMEWORKS.test(receiver) ? undefined : 'training';
    case 'train': {
      // `model.train()` only sets a mode.
      const names = [receiver, source.dottedName(callee.firstChild) ?? ''];
      return names.some((name) => /trainer\w*$/i.test(name)) ? 'training' : undefined;
    }
    default:
      return undefined;
  }
}
