/** Where a Python file trains or attends, and whether running it would do so. */
import type { SyntaxNode } from '@lezer/common';
import { childrenOf, enclosing, PythonSource } from './syntax';

export interface Target {
  kind: 'training' | 'attention';
  offset: number;
  isFlex: boolean;
}

export interface Outline {
  targets: Target[];
  /** Whether running the file starts work, rather than only defining things. */
  runs: boolean;
  imports: string[];
}

const FLEX = /^torch\.nn\.attention\.flex_attention\.flex_attention$/;
const ATTENTION_FUNCTIONS = [
  /^torch\.(nn\.functional|_C\._nn)\.(scaled_dot_product_attention|multi_head_attention_forward)$/,
  FLEX,
  /^flash_attn[\w.]*\.flash_attn_\w*func$/,
  /^xformers\.ops\.(fmha\.)?memory_efficient_attention$/,
];
const ATTENTION_MODULE =
  /^torch\.nn\.(modules\.\w+\.)?(MultiheadAttention|Transformer((En|De)coder(Layer)?)?)$/;
const OTHER_FRAMEWORKS = /^(sklearn|scipy|statsmodels|xgboost|lightgbm|catboost|tensorflow|umap)\./;
const DEFINITIONS = ['FunctionDefinition', 'ClassDefinition'];

export function outlineOf(text: string): Outline {
  const source = new PythonSource(text);
  const targets: Target[] = [];
  const topLevel = childrenOf(source.tree.topNode).flatMap((node) =>
    node.name === 'DecoratedStatement' ? childrenOf(node) : [node],
  );
  const [functions, classes] = DEFINITIONS.map(
    (kind) =>
      new Set(
        topLevel
          .flatMap((node) => (node.name === kind ? node.getChildren('VariableName') : []))
          .map((name) => source.textOf(name)),
      ),
  );
  let runs = false;
  source.tree.iterate({
    enter({ name, node }) {
      if (name === 'IfStatement' && node.parent?.name === 'Script') {
        runs ||= node
          .getChildren('BinaryExpression')
          .some((test) => source.textOf(test).includes('__main__'));
      }
      if (name !== 'CallExpression' || !node.firstChild) return;
      const kind = kindOf(node.firstChild, source);
      if (kind) {
        const isFlex = FLEX.test(source.resolve(node.firstChild)?.path ?? '');
        targets.push({ kind, offset: node.from, isFlex });
      }
      if (runs || enclosing(node, ...DEFINITIONS, 'LambdaExpression', 'Decorator')) return;
      const callee = node.firstChild;
      const isFunction = (name: SyntaxNode): boolean => functions.has(source.textOf(name));
      // `fire.Fire(main)` and `Experiment().run()`, but not `config = Config()`.
      const startsWork =
        node.parent?.name === 'ExpressionStatement' &&
        ((node.getChild('ArgList')?.getChildren('VariableName') ?? []).some(isFunction) ||
          classes.has(source.resolve(callee.firstChild)?.path ?? ''));
      runs = kind !== undefined || isFunction(callee) || startsWork;
    },
  });
  return { targets, runs, imports: source.imports };
}

/** A file to run as it is. A model file with a demonstration under `__main__` is not one. */
export function isEntryScript({ targets, runs }: Outline): boolean {
  const trains = targets.some(({ kind }) => kind === 'training');
  return runs && (trains || targets.length === 0);
}

function kindOf(callee: SyntaxNode, source: PythonSource): Target['kind'] | undefined {
  const called = source.resolve(callee);
  const patterns = called?.isInstance ? [ATTENTION_MODULE] : ATTENTION_FUNCTIONS;
  if (called && patterns.some((pattern) => pattern.test(called.path))) return 'attention';
  if (called?.path === 'torch.autograd.backward') return 'training';
  if (callee.name !== 'MemberExpression' || callee.lastChild?.name !== 'PropertyName')
    return undefined;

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
