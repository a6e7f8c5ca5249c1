/** Questions about the shape of Python's syntax tree. */
import type { SyntaxNode } from '@lezer/common';

const CAN_TAKE_A_DOT = [
  'VariableName',
  'MemberExpression',
  'CallExpression',
  'ParenthesizedExpression',
];
const HAS_EFFECTS = /^(Call|Named|Await|Yield)Expression$|Comprehension/;

export function partsOf(node: SyntaxNode): SyntaxNode[] {
  return childrenOf(node).filter(({ name }) => name !== 'Comment');
}

/** Itself included, in the order of the text. */
export function nodesIn(root: SyntaxNode): SyntaxNode[] {
  const nodes: SyntaxNode[] = [];
  root.cursor().iterate(({ node }) => void nodes.push(node));
  return nodes;
}

/** A tree makes new objects for the same node. */
export function isSame(one: SyntaxNode | null | undefined, other: SyntaxNode): boolean {
  return one?.from === other.from && one.to === other.to && one.name === other.name;
}

export function withoutParentheses(node: SyntaxNode): SyntaxNode {
  const parts = node.name === 'ParenthesizedExpression' ? partsOf(node) : [];
  return parts.length === 3 ? withoutParentheses(parts[1]) : node;
}

/** Whether it keeps its meaning beside any operator. */
export function isPrimary(node: SyntaxNode): boolean {
  return CAN_TAKE_A_DOT.includes(node.name);
}

/** Whether evaluating it twice changes nothing. */
export function isRepeatable(node: SyntaxNode): boolean {
  return !nodesIn(node).some(({ name }) => HAS_EFFECTS.test(name));
}

export function statementOf(node: SyntaxNode): SyntaxNode {
  return node.name.endsWith('Statement') || !node.parent ? node : statementOf(node.parent);
}

/** The function, or else the file, whose code it is. */
export function bodyOf(node: SyntaxNode): SyntaxNode {
  return enclosing(node, 'FunctionDefinition', 'Script') ?? node;
}

export function nextStatement(statement: SyntaxNode): SyntaxNode | undefined {
  return partsOf(statement.parent ?? statement).find(({ from }) => from >= statement.to);
}

/** Reads a statement of exactly the form `name = value`. */
export function assignmentOf(
  statement: SyntaxNode | null | undefined,
): { target: SyntaxNode; value: SyntaxNode } | undefined {
  if (statement?.name !== 'AssignStatement') return undefined;
  const parts = partsOf(statement).filter(({ name }) => name !== 'TypeDef');
  return parts.length === 3 ? { target: parts[0], value: parts[2] } : undefined;
}

/** A function's parameters. A star before one is listed too. */
export function parametersOf(definition: SyntaxNode): SyntaxNode[] {
  const parts = partsOf(definition.getChild('ParamList') ?? definition);
  return parts.filter(
    ({ name, prevSibling }) =>
      ['*', '**'].includes(name) || (name === 'VariableName' && prevSibling?.name !== 'AssignOp'),
  );
}

export function childrenOf(node: SyntaxNode): SyntaxNode[] {
  const children: SyntaxNode[] = [];
  for (let child = node.firstChild; child; child = child.nextSibling) children.push(child);
  return children;
}

export function enclosing(node: SyntaxNode, ...kinds: string[]): SyntaxNode | undefined {
  for (let parent = node.parent; parent; parent = parent.parent) {
    if (kinds.includes(parent.name)) return parent;
  }
  return undefined;
}

const PUNCTUATION = ['(', ')', '[', ']', '{', '}', 'Comment'];

/** The tokens between the commas of an argument list, a list or a dictionary. */
export function itemsOf(list: SyntaxNode | null): SyntaxNode[][] {
  const items: SyntaxNode[][] = [[]];
  for (const token of list ? childrenOf(list) : []) {
    if (token.name === ',') items.push([]);
    else if (!PUNCTUATION.includes(token.name)) items[items.length - 1].push(token);
  }
  return items.filter((item) => item.length > 0);
}
