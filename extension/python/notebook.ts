/** A notebook's cells as one Python text, so that a cell's names resolve through earlier cells. */
import type { SyntaxNode } from '@lezer/common';
import { childrenOf, enclosing, nodesIn } from './nodes';
import { PythonSource } from './syntax';
import { type Target, targetsOf } from './targets';

const CELL_MAGIC = /^\s*%%(\w+)/;
const PYTHON_MAGICS = ['attnscope', 'time', 'timeit', 'capture', 'prun'];
const LINE_MAGIC = /^([ \t]*(?:[\w.]+ *= *)?)(%{1,2}[a-z].*|![^=\n].*)/gm;
const DEFINITIONS = ['FunctionDefinition', 'ClassDefinition', 'LambdaExpression'];
const LAYERS = /^(MultiheadAttention|Transformer((En|De)coder(Layer)?)?)$/;
const PRETRAINED = /^(?!.*(Tokenizer|Config|Processor|Extractor)).*\.from_pretrained$/;
const RUNS_MODEL = /^(forward|generate|evaluate|predict)$/;

export interface JoinedCells {
  text: string;
  /** Where each cell begins. A cell keeps its length, so its own offsets only shift. */
  starts: number[];
}

/** Magics become expressions or spaces. Give an empty text for a cell that is not Python. */
export function joinCells(cells: string[]): JoinedCells {
  const starts: number[] = [];
  let text = '';
  for (const cell of cells) {
    starts.push(text.length);
    const magic = CELL_MAGIC.exec(cell)?.[1];
    text +=
      magic === undefined || PYTHON_MAGICS.includes(magic)
        ? cell.replace(
            LINE_MAGIC,
            (_, start: string, rest: string) => start + '0'.padEnd(rest.length),
          )
        : cell.replace(/[^\r\n]/g, ' ');
    text += '\n';
  }
  return { text, starts };
}

/**
 * For each cell, whether running it trains or attends: by a call of its own, or by calling a
 * function or a model from which one is reached. A cell that only defines them does neither.
 */
export function whatCellsRun(cells: string[]): (Target['kind'] | undefined)[] {
  const { text, starts } = joinCells(cells);
  const source = new PythonSource(text);
  const targets = targetsOf(source);
  const kinds = cells.map((): Target['kind'] | undefined => undefined);
  const callables = new Map<string, Target['kind']>();
  const classes = new Set<string>();

  const kindOfCall = (call: SyntaxNode): Target['kind'] | undefined => {
    const own = targets.find(({ offset }) => offset === call.from)?.kind;
    const [root, ...methods] = source.dottedName(call.firstChild)?.split('.') ?? [''];
    return (
      own ?? (methods.every((name) => RUNS_MODEL.test(name)) ? callables.get(root) : undefined)
    );
  };
  const makesModel = (call: SyntaxNode): boolean => {
    const name = source.dottedName(call.firstChild) ?? '';
    const parts = name.split('.');
    return classes.has(parts[0]) || LAYERS.test(parts[parts.length - 1]) || PRETRAINED.test(name);
  };

  for (const statement of childrenOf(source.tree.topNode)) {
    const calls = nodesIn(statement).filter(({ name }) => name === 'CallExpression');
    const definition = statement.name === 'DecoratedStatement' ? statement.lastChild : statement;
    const variable = definition?.getChild('VariableName');
    const name = variable ? source.textOf(variable) : '';
    const reached = strongest(calls.map(kindOfCall));
    if (definition?.name === 'FunctionDefinition') {
      if (reached) callables.set(name, reached);
      else if (calls.some(makesModel)) classes.add(name);
    } else if (definition?.name === 'ClassDefinition') {
      if (reached ?? calls.some(makesModel)) classes.add(name);
    } else {
      if (statement.name === 'AssignStatement' && calls.some(makesModel))
        callables.set(name, 'attention');
      const run = calls.filter((call) => !enclosing(call, ...DEFINITIONS)).map(kindOfCall);
      const cell = starts.findLastIndex((start) => start <= statement.from);
      kinds[cell] = strongest([kinds[cell], ...run]);
    }
  }
  return kinds;
}

function strongest(kinds: (Target['kind'] | undefined)[]): Target['kind'] | undefined {
  return kinds.includes('training') ? 'training' : kinds.find(Boolean);
}
