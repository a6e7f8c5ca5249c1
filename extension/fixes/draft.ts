/** A file, the line in it that a run named, and the changes to it so far. */
import type { SyntaxNode } from '@lezer/common';
import { enclosing, isPrimary, nodesIn } from '../python/nodes';
import { PythonSource } from '../python/syntax';
import { declineUnless } from './declined';
import { Names } from './names';

export interface Splice {
  from: number;
  to: number;
  text: string;
}

export class Draft {
  readonly source: PythonSource;
  readonly nodes: SyntaxNode[];
  readonly names: Names;
  readonly splices: Splice[] = [];

  /** Lines of `text` end in \n alone. `line` holds the offsets of one. */
  constructor(
    readonly text: string,
    readonly line: { from: number; to: number },
  ) {
    this.source = new PythonSource(text);
    this.nodes = nodesIn(this.source.tree.topNode);
    this.names = new Names(this.source, this.nodes);
  }

  /** Python gives a method call the line of the method's name, or before 3.10 that of its start. */
  onLine(kind: string): SyntaxNode[] {
    const isHere = (offset = -1): boolean => offset >= this.line.from && offset <= this.line.to;
    return this.nodes.filter(
      (node) =>
        node.name === kind &&
        (isHere(node.from) || isHere(node.getChild('ArgList')?.from)) &&
        !enclosing(node, 'FormatString'),
    );
  }

  textOf(node: SyntaxNode): string {
    return this.source.textOf(node);
  }

  /** In parentheses, if it needs them before a dot or beside an operator. */
  operand(node: SyntaxNode): string {
    return isPrimary(node) ? this.textOf(node) : `(${this.textOf(node)})`;
  }

  lineStart(offset: number): number {
    return offset === 0 ? 0 : this.text.lastIndexOf('\n', offset - 1) + 1;
  }

  lineEnd(offset: number): number {
    const end = this.text.indexOf('\n', offset);
    return end < 0 ? this.text.length : end;
  }

  /** Undefined unless it is the first thing on its line. */
  indentOf({ from }: SyntaxNode): string | undefined {
    return /^[ \t]*$/.exec(this.text.slice(this.lineStart(from), from))?.[0];
  }

  insert(at: number, text: string): void {
    this.splices.push({ from: at, to: at, text });
  }

  /** `text` may hold the old text, but must not lose a comment in it. */
  replace({ from, to }: { from: number; to: number }, text: string): void {
    const lost = this.nodes.filter(
      (node) =>
        node.name === 'Comment' &&
        node.from >= from &&
        node.from < to &&
        !text.includes(`${this.textOf(node)}\n`),
    );
    declineUnless(lost.length === 0, 'a comment would be lost');
    this.splices.push({ from, to, text });
  }
}
