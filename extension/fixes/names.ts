/**
 * Resolves names by scope. `PythonSource` ignores scopes, which is enough for a lens but not for an
 * edit.
 */
import type { SyntaxNode } from '@lezer/common';
import {
  assignmentOf,
  bodyOf,
  enclosing,
  isSame,
  parametersOf,
  partsOf,
  withoutParentheses,
} from '../python/nodes';
import type { PythonSource } from '../python/syntax';

export interface Binding {
  name: string;
  node: SyntaxNode;
  /** For an import: the dotted path. */
  path?: string;
  /** For a plain assignment: the assigned expression. */
  value?: SyntaxNode;
}

const SCOPES = ['FunctionDefinition', 'LambdaExpression', 'ClassDefinition', 'Script'];
const GROUPS = ['TupleExpression', 'ArrayExpression', 'ParenthesizedExpression'];
/** Limits how far aliases are followed, since they can form a cycle. */
export const LONGEST_CHAIN = 8;

export class Names {
  readonly bindings: Binding[] = [];
  private readonly reads: Binding[] = [];

  constructor(
    private readonly source: PythonSource,
    nodes: SyntaxNode[],
  ) {
    for (const node of nodes) {
      if (node.name === 'ImportStatement') this.bindings.push(...this.importsIn(node));
      const name = source.dottedName(node);
      if (!name || !/^(self\.)?[^.]+$/.test(name) || node.parent?.name === 'ImportStatement')
        continue;
      const assignment = assignmentOf(node.parent);
      const value = isSame(assignment?.target, node) ? assignment?.value : undefined;
      if (isTarget(node)) this.bindings.push({ name, node, value });
      else if (node.nextSibling?.name !== 'AssignOp') this.reads.push({ name, node });
    }
  }

  isTaken(name: string): boolean {
    return [...this.bindings, ...this.reads].some((each) => each.name === name);
  }

  /** Everything that may have given `name`, or `self.name`, its value at a place. */
  bindingsOf(name: string, at: SyntaxNode): Binding[] {
    const all = this.bindings.filter((each) => each.name === name);
    if (all.some(({ node }) => node.parent?.name === 'ScopeStatement')) return all;
    for (let scope = scopeOf(name, at); scope; scope = outerScope(scope)) {
      const current = scope;
      const own = all.filter(({ node }) => isSame(scopeOf(name, node), current));
      if (own.length > 0) return own;
    }
    return [];
  }

  /** Whether the function that it stands in binds it too, so that it can be assigned there. */
  isLocal(variable: SyntaxNode): boolean {
    const others = this.bindingsOf(this.source.textOf(variable), variable).filter(
      ({ node }) => !isSame(node, variable),
    );
    const isHere = ({ node }: Binding): boolean => isSame(bodyOf(node), bodyOf(variable));
    return variable.name === 'VariableName' && others.length > 0 && others.every(isHere);
  }

  /** Every place that reads the same variable. */
  readsOf(variable: SyntaxNode): SyntaxNode[] {
    const name = this.source.textOf(variable);
    const home = scopeOf(name, this.bindingsOf(name, variable).at(0)?.node ?? variable);
    const isOwn = (node: SyntaxNode): boolean =>
      node.from >= (home?.from ?? 0) &&
      node.to <= (home?.to ?? Infinity) &&
      this.bindingsOf(name, node).at(0) === this.bindingsOf(name, variable).at(0);
    return this.reads.flatMap((each) => (each.name === name && isOwn(each.node) ? each.node : []));
  }

  /** The expression behind a name that is assigned once, or else the node itself. */
  valueOf(written: SyntaxNode, depth = LONGEST_CHAIN): SyntaxNode {
    const node = withoutParentheses(written);
    const bindings = this.bindingsOf(this.source.dottedName(node) ?? '', node);
    const value = bindings.length === 1 && depth > 0 ? bindings[0].value : undefined;
    return value ? this.valueOf(value, depth - 1) : node;
  }

  /** As in `torch.nn.functional.pad`, or `float` for a builtin. */
  pathOf(written: SyntaxNode | null, depth = LONGEST_CHAIN): string | undefined {
    const node = written && this.valueOf(written);
    const dotted = this.source.dottedName(node);
    if (!node || !dotted || depth === 0) return undefined;
    const [root, ...rest] = dotted.split('.');
    const bindings = this.bindingsOf(root, node);
    if (bindings.length === 0) return rest.length === 0 ? root : undefined;
    // Skip the `None` that replaces a failed optional import.
    const [first, ...others] = bindings.filter(({ value }) => value?.name !== 'None');
    const follow = (each: Binding | undefined): string | undefined =>
      each?.path ?? this.pathOf(each?.value ?? null, depth - 1);
    const path = follow(first);
    return path && others.every((each) => follow(each) === path)
      ? [path, ...rest].join('.')
      : undefined;
  }

  private importsIn(node: SyntaxNode): Binding[] {
    const { from, clauses } = this.source.importOf(node);
    return clauses.map(({ name, alias, path }) => {
      // `import a.b` binds only `a`.
      const [root] = name.split('.');
      return from || alias ? { name: alias ?? name, node, path } : { name: root, node, path: root };
    });
  }
}

function scopeOf(name: string, node: SyntaxNode): SyntaxNode | undefined {
  if (name.startsWith('self.')) return enclosing(node, 'ClassDefinition');
  return enclosing(node.parent?.name.endsWith('Definition') ? node.parent : node, ...SCOPES);
}

/** A method does not see the names in its class's body. */
function outerScope(scope: SyntaxNode): SyntaxNode | undefined {
  return enclosing(scope, ...SCOPES.filter((kind) => kind !== 'ClassDefinition'));
}

function isTarget(node: SyntaxNode): boolean {
  const { parent } = node;
  if (!parent) return false;
  if (GROUPS.includes(parent.name)) return isTarget(parent);
  if (['as', 'def', 'class'].includes(node.prevSibling?.name ?? '')) return true;
  if (parent.name === 'ScopeStatement') return true;
  if (parent.name === 'ParamList')
    return parametersOf(parent.parent ?? parent).some((each) => isSame(each, node));
  if (/^(Assign|Update)Statement$|^NamedExpression$/.test(parent.name))
    return partsOf(parent).some(
      ({ name, from }) => /^(Assign|Update)Op$/.test(name) && from >= node.to,
    );
  const [opening, closing] = ['for', 'in'].map(
    (word) => parent.getChildren(word).findLast(({ to }) => to <= node.from)?.from ?? -1,
  );
  return opening > closing;
}
