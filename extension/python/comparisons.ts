/** The statements of a Python file that compare two tensors. */
import { codeOf, statementsOf } from './excerpt';

export interface TensorComparison {
  offset: number;
  /** The pytest function that it is in. */
  test?: string;
}

const CALL = /\b(?:allclose|assert_close|assert_allclose)\s*\(/;
const DEFINITION = /^(?:async\s+)?def\s+(\w+)/;

export function comparisonsIn(text: string): TensorComparison[] {
  if (!CALL.test(text) || !/^\s*(?:import|from)\s.*\btorch\b/m.test(text)) return [];
  let outermost: { name: string; indent: number } | undefined;
  return statementsOf(text).flatMap(({ offset, text: statement }) => {
    const indent = offset - text.lastIndexOf('\n', offset) - 1;
    if (outermost && indent <= outermost.indent) outermost = undefined;
    const name = DEFINITION.exec(statement)?.[1];
    if (name) outermost ??= { name, indent };
    if (name || !CALL.test(codeOf(statement))) return [];
    const test = outermost?.name.startsWith('test') ? outermost.name : undefined;
    return { offset: offset + statement.search(CALL), test };
  });
}
