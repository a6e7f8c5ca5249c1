/** Reads and changes the arguments of a call. */
import type { SyntaxNode } from '@lezer/common';
import { itemsOf, partsOf } from '../python/nodes';
import { declineUnless } from './declined';
import type { Draft } from './draft';

export interface Argument {
  keyword: string | undefined;
  /** The range, including the keyword. */
  from: number;
  to: number;
  value: SyntaxNode;
}

export class Call {
  readonly callee: SyntaxNode;
  private readonly list: SyntaxNode;
  private readonly items: SyntaxNode[][];

  /** `parameters` names the positional parameters. */
  constructor(
    private readonly draft: Draft,
    readonly node: SyntaxNode,
    private readonly parameters: readonly string[] = [],
  ) {
    [this.callee, this.list] = partsOf(node);
    this.items = itemsOf(this.list);
  }

  get path(): string | undefined {
    return this.draft.names.pathOf(this.callee);
  }

  /** Undefined unless this calls a method on an object, as opposed to a module's function. */
  get method(): { name: string; receiver: SyntaxNode } | undefined {
    const { firstChild: receiver, lastChild: property } = this.callee;
    const isMethod = receiver && property?.name === 'PropertyName' && !this.path;
    return isMethod ? { name: this.draft.textOf(property), receiver } : undefined;
  }

  get count(): number {
    return this.items.length;
  }

  get positionalCount(): number {
    return this.items.filter(({ length }) => length === 1).length;
  }

  hasKeyword(name: string): boolean {
    return this.items.some(
      (item) => item.at(1)?.name === 'AssignOp' && this.draft.textOf(item[0]) === name,
    );
  }

  taking(...parameters: string[]): Call {
    return new Call(this.draft, this.node, parameters);
  }

  /** Undefined only if the argument is certainly not passed. */
  argument(name: string): Argument | undefined {
    const position = this.parameters.indexOf(name);
    let isHidden = false;
    for (const [at, item] of this.items.entries()) {
      const value = item[item.length - 1];
      const keyword = item.at(1)?.name === 'AssignOp' ? this.draft.textOf(item[0]) : undefined;
      const isPlaced = item.length === 1 && !isHidden && at === position;
      if (keyword === name || isPlaced) return { keyword, value, from: item[0].from, to: value.to };
      // Unpacked, or a generator. Neither can hold a parameter that is given only by keyword.
      if (!keyword && item.length > 1) isHidden ||= item[0].name === '**' || position >= 0;
    }
    declineUnless(!isHidden, `${name} may be among the arguments that are unpacked`);
    return undefined;
  }

  /** Like `argument`, but None counts as not passed. */
  given(name: string): SyntaxNode | undefined {
    const value = this.argument(name)?.value;
    return value?.name === 'None' ? undefined : value;
  }

  required(name: string): SyntaxNode {
    const value = this.given(name);
    declineUnless(value, `the call is not given ${name}`);
    return value;
  }

  /** For a function that takes its arguments by position alone. */
  at(position: number): SyntaxNode {
    const items = this.items.slice(0, position + 1);
    const isPlain = items.length > position && items.every(({ length }) => length === 1);
    declineUnless(isPlain, "the call's arguments are not written out");
    return items[position][0];
  }

  set(name: string, text: string): void {
    const { draft, list } = this;
    const value = this.argument(name)?.value;
    const last = this.items.at(-1);
    if (value) {
      declineUnless(draft.textOf(value) !== text, `${name} is ${text} already`);
      draft.replace(value, text);
    } else if (last) this.append(last, `${name}=${text}`);
    else draft.insert(list.from + 1, `${name}=${text}`);
  }

  /** Replaces a keyword and its value. Empty text removes them, with their comma. */
  replaceArgument(name: string, text: string): void {
    const argument = this.argument(name);
    declineUnless(argument?.keyword, `${name} is not given by keyword`);
    const at = this.items.findIndex(([first]) => first.from === argument.from);
    const [previous, next] = [this.items.slice(0, at).at(-1)?.at(-1), this.items.at(at + 1)?.[0]];
    const withComma = next
      ? { from: argument.from, to: next.from }
      : { from: previous?.to ?? argument.from, to: argument.to };
    this.draft.replace(text ? argument : withComma, text);
  }

  /** Replaces all after the dot, as in `float()`. */
  replaceMethod(text: string): void {
    const { from } = this.callee.lastChild ?? this.callee;
    this.draft.replace({ from, to: this.node.to }, text);
  }

  /** On a line of its own where the last argument has one. */
  private append(last: SyntaxNode[], text: string): void {
    const { draft, list } = this;
    const { to } = last[last.length - 1];
    const comma = list.getChildren(',').find(({ from }) => from >= to);
    const [indent, end] = [draft.indentOf(last[0]), draft.lineEnd(comma?.to ?? to)];
    if (indent === undefined || end >= list.to || draft.text[end - 1] === '\\') {
      draft.insert(to, `, ${text}`);
      return;
    }
    if (!comma) draft.insert(to, ',');
    draft.insert(end, `\n${indent}${text}${comma ? ',' : ''}`);
  }
}

export function callsOnLine(draft: Draft): Call[] {
  return draft.onLine('CallExpression').map((node) => new Call(draft, node));
}

/** Also those that began on an earlier line, and have arguments on this one. */
export function callsAroundLine(draft: Draft): Call[] {
  const { from } = draft.line;
  const open = draft.nodes.filter((node) => {
    const list = node.name === 'CallExpression' ? node.getChild('ArgList') : null;
    return list && list.from < from && list.to > from;
  });
  return [...callsOnLine(draft), ...open.map((node) => new Call(draft, node))];
}

/** An operation of PyTorch's, written as `x.name(…)` or as `torch.name(x, …)`. */
export interface Operation {
  call: Call;
  input: SyntaxNode;
}

export function operationOf(call: Call, name: RegExp, ...parameters: string[]): Operation[] {
  const { method, path = '' } = call;
  if (method) {
    const found = { call: call.taking(...parameters), input: method.receiver };
    return name.test(method.name) ? [found] : [];
  }
  const [, own] = /^torch\.(?:nn\.functional\.)?(\w+)$/.exec(path) ?? [];
  if (!own || !name.test(own)) return [];
  const whole = call.taking('input', ...parameters);
  return [{ call: whole, input: whole.required('input') }];
}

export function operationsOnLine(draft: Draft, name: RegExp, ...parameters: string[]): Operation[] {
  return callsOnLine(draft).flatMap((call) => operationOf(call, name, ...parameters));
}
