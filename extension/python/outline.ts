/** Whether running a Python file would train. */
import type { SyntaxNode } from '@lezer/common';
import { childrenOf, enclosing } from './nodes';
import { PythonSource } from './syntax';
import { type Target, targetsOf } from './targets';

export interface Outline {
  targets: Target[];
  /** Whether running the file starts work, rather than only defining things. */
  runs: boolean;
  imports: string[];
}

const DEFINITIONS = ['FunctionDefinition', 'ClassDefinition'];

export function outlineOf(text: string): Outline {
  const source = new PythonSource(text);
  const targets = targetsOf(source);
  const starts = new Set(targets.map(({ offset }) => offset));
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
      if (runs || enclosing(node, ...DEFINITIONS, 'LambdaExpression', 'Decorator')) return;
      const callee = node.firstChild;
      const isFunction = (name: SyntaxNode): boolean => functions.has(source.textOf(name));
      // `fire.Fire(main)` and `Experiment().run()`, but not `config = Config()`.
      const startsWork =
        node.parent?.name === 'ExpressionStatement' &&
        ((node.getChild('ArgList')?.getChildren('VariableName') ?? []).some(isFunction) ||
          classes.has(source.resolve(callee.firstChild)?.path ?? ''));
      runs = starts.has(node.from) || isFunction(callee) || startsWork;
    },
  });
  return { targets, runs, imports: source.imports };
}

/** A file to run as it is. A model file with a demonstration under `__main__` is not one. */
export function isEntryScript({ targets, runs }: Outline): boolean {
  const trains = targets.some(({ kind }) => kind === 'training');
  return runs && (trains || targets.length === 0);
}
