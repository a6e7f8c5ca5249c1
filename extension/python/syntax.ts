/** Names in a Python file, and what imports and assignments bind them to. */
import type { SyntaxNode, Tree } from '@lezer/common';
import { parser } from '@lezer/python';
import { assignmentOf, enclosing, partsOf } from './nodes';

export interface Binding {
  /** A dotted path such as `torch.nn.functional`. */
  path: string;
  /** Whether the name holds the result of calling `path`, rather than `path` itself. */
  isInstance: boolean;
}

type ImportClause = { name: string; alias?: string; path: string };

/** These return a wrapper around their first argument. */
const WRAPPERS = ['torch.compile', 'functools.partial'];

export class PythonSource {
  readonly tree: Tree;
  private readonly bindings = new Map<string, Binding>();
  /** What each name was given. Null if that happened more than once. */
  private readonly values = new Map<string, SyntaxNode | null>();
  private readonly starImports: string[] = [];
  /** Every module named in an import, and every `module.name` taken from one. */
  readonly imports: string[] = [];

  constructor(private readonly text: string) {
    this.tree = parser.parse(text);
    this.tree.iterate({
      enter: ({ name, node }) => {
        if (name === 'ImportStatement') this.bindImport(node);
        if (name === 'AssignStatement') this.bindAssignment(node);
      },
    });
  }

  textOf(node: SyntaxNode): string {
    return this.text.slice(node.from, node.to);
  }

  /** `a.b.c` as written, or undefined for any other expression. */
  dottedName(node: SyntaxNode | null): string | undefined {
    if (node?.name === 'VariableName') return this.textOf(node);
    if (node?.name !== 'MemberExpression' || node.lastChild?.name !== 'PropertyName')
      return undefined;
    const owner = this.dottedName(node.firstChild);
    return owner && `${owner}.${this.textOf(node.lastChild)}`;
  }

  /** The expression behind a name that is assigned once, or else the node itself. */
  valueOf(node: SyntaxNode): SyntaxNode {
    const name = this.dottedName(node);
    return (name ? this.values.get(this.keyOf(name, node)) : undefined) ?? node;
  }

  /** What an expression refers to, with aliases followed. */
  resolve(node: SyntaxNode | null): Binding | undefined {
    if (node?.name === 'CallExpression') {
      const callee = node.firstChild;
      if (WRAPPERS.includes(this.resolve(callee)?.path ?? '')) {
        const wrapped = this.resolve(node.getChild('ArgList')?.firstChild?.nextSibling ?? null);
        if (wrapped?.path.startsWith('torch.')) return wrapped;
      }
      // `Module(...).to(device)` is still that module.
      const isChained =
        callee?.name === 'MemberExpression' && callee.firstChild?.name === 'CallExpression';
      const made = this.resolve(isChained ? callee.firstChild : callee);
      return made && (isChained || !made.isInstance)
        ? { path: made.path, isInstance: true }
        : undefined;
    }
    const name = this.dottedName(node);
    if (!node || !name) return undefined;
    const bound = this.bindings.get(this.keyOf(name, node));
    if (bound) return bound;
    const [first, ...rest] = name.split('.');
    const root = this.bindings.get(first);
    if (root && !root.isInstance)
      return { path: [root.path, ...rest].join('.'), isInstance: false };
    const star = this.starImports.find((module) => module.startsWith('torch'));
    return { path: star && rest.length === 0 ? `${star}.${name}` : name, isInstance: false };
  }

  /** Reads `from a import b as c, d`. `from` is empty for a plain `import`. */
  importOf(statement: SyntaxNode): { from: string; clauses: ImportClause[] } {
    const words = partsOf(statement)
      .filter(({ name }) => name !== '(' && name !== ')')
      .map((token) => (token.name === 'as' ? ' ' : this.textOf(token)));
    const keyword = words.indexOf('import');
    const from = words.slice(1, keyword).join('');
    const list = words.slice(keyword + 1).join('');
    const clauses = list
      .split(',')
      .filter(Boolean)
      .map((clause) => {
        const [name, alias] = clause.split(' ') as [string, string?];
        return { name, alias, path: from ? `${from}.${name}` : name };
      });
    return { from, clauses };
  }

  /** Each name's last part. */
  namesBoundTo(isWanted: (binding: Binding) => boolean): string[] {
    return [...this.bindings].flatMap(([key, binding]) =>
      isWanted(binding) ? key.split('.').slice(-1) : [],
    );
  }

  /** `self.attention` means something else in each class. */
  private keyOf(name: string, node: SyntaxNode): string {
    return name.startsWith('self.')
      ? `${enclosing(node, 'ClassDefinition')?.from ?? ''}:${name}`
      : name;
  }

  private bindImport(statement: SyntaxNode): void {
    const { from, clauses } = this.importOf(statement);
    if (from) this.imports.push(from);
    for (const { name, alias, path } of clauses) {
      this.imports.push(path);
      if (name === '*') this.starImports.push(from);
      else if (from || alias) this.bindings.set(alias ?? name, { path, isInstance: false });
    }
  }

  private bindAssignment(statement: SyntaxNode): void {
    const assignment = assignmentOf(statement);
    const name = assignment && this.dottedName(assignment.target);
    if (!name) return;
    const value = this.resolve(assignment.value);
    const key = this.keyOf(name, statement);
    if (value) this.bindings.set(key, value);
    this.values.set(key, this.values.has(key) ? null : assignment.value);
  }
}
