/** The functions and classes of a Python file that take q, k and v. */
import { QKV_NAMES } from '../model/roles';
import { codeOf, statementsOf } from './excerpt';

export interface KernelDefinition {
  /** As `attnscope test` takes it. */
  name: string;
  offset: number;
}

interface Block extends KernelDefinition {
  indent: number;
  kind: 'class' | 'def' | 'main' | 'other';
}

const HEADER = /^(class|def)\s+([\p{L}\p{N}_]+)/u;
const PARAMETER = /[(,]\s*([\p{L}\p{N}_]+)\s*(?=[:=,)])/gu;
const CALLED = ['forward', '__call__'];
const NOT_ATTENTION = /^(backward|setup_context|jvp|vmap|__\w+__|test_.*)$/;

export function kernelsIn(text: string): KernelDefinition[] {
  if (!/\b(x?q|quer(y|ies)|q_)/i.test(text)) return [];
  const kernels = new Map<string, KernelDefinition>();
  let open: Block[] = [];
  let decorators = '';
  for (const { text: statement, offset } of statementsOf(text)) {
    const indent = offset - (text.lastIndexOf('\n', offset - 1) + 1);
    open = open.filter((block) => block.indent < indent);
    const [, kind = 'other', name = ''] = HEADER.exec(statement) ?? [];
    const around = open.filter((block) => block.kind !== 'other');
    // A Triton kernel takes pointers, and is tested through the function that launches it.
    if (kind === 'def' && takesQkv(statement) && !/\bjit\b(?!\.)/.test(decorators)) {
      const found = definitionOf({ name, offset }, around);
      if (found) kernels.set(found.name, found);
    }
    decorators = statement.startsWith('@') ? decorators + statement : '';
    const isMain = /^if\b.*__main__/.test(statement);
    open.push({ name, offset, indent, kind: isMain ? 'main' : (kind as Block['kind']) });
  }
  return [...kernels.values()];
}

function takesQkv(header: string): boolean {
  const names = [...codeOf(header).matchAll(PARAMETER)].map(([, name]) => name.toLowerCase());
  return Object.values(QKV_NAMES).every((pattern) => names.some((name) => pattern.test(name)));
}

function definitionOf(own: KernelDefinition, around: Block[]): KernelDefinition | undefined {
  const [owner] = around;
  if (around.length === 0) return NOT_ATTENTION.test(own.name) ? undefined : own;
  if (around.length > 1 || owner.kind !== 'class') return undefined;
  if (CALLED.includes(own.name)) return { name: owner.name, offset: owner.offset };
  return NOT_ATTENTION.test(own.name) ? undefined : { ...own, name: `${owner.name}.${own.name}` };
}
