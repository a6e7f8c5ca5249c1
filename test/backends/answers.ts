/** Asks a real library about calls, and holds the table to what it says. */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { ANY_BACKEND } from '../../extension/model/backends/rules/torch-shared';
import { backendTable } from '../../extension/model/backends/table';
import type { BackendRow, CallForm, PassVerdict } from '../../extension/model/backends/types';
import { findGpu } from '../../extension/model/gpus';
import type { Question } from './calls';

export type Library = 'torch' | 'xformers';

/** ask.py explains the letters. */
export interface Answers {
  version: string;
  answers: string[];
}

export function ask(
  library: Library,
  device: 'cpu' | 'cuda',
  questions: Question[],
  { python, env }: { python: string[]; env?: NodeJS.ProcessEnv },
): Answers {
  const args = [...python.slice(1), join(import.meta.dirname, 'ask.py'), library, device];
  const output = execFileSync(python[0], args, {
    input: JSON.stringify(questions),
    env: { ...process.env, ...env },
    // PyTorch explains every refusal there. It is shown only if the script fails.
    stdio: 'pipe',
    maxBuffer: 2 ** 28,
  });
  return JSON.parse(output.toString());
}

/** The letters that bear out each state. `unknown` is only said of calls that are not refused. */
const BORNE_OUT_BY = { takes: 'tc', refuses: 'r', fails: 'fc', unknown: 'tfc' };

/** What goes wrong inside a kernel raises nothing on the mock, whose kernels do nothing. */
const SILENT_RULES = ['head-index', 'bias-index', 'dropout-index'];

const MALFORMED = [...ANY_BACKEND.map(({ id }) => id), 'mask-vector'];

/** Where the table says "refuses" of a call that raises, whether before or after the choice. */
function raisesSomewhere(
  call: CallForm,
  row: BackendRow,
  { state, breaches }: PassVerdict,
): boolean {
  const malformed =
    row.library === 'torch' ? MALFORMED : call.tensors.q.shape.length === 4 ? [] : ['mask-shape'];
  return (
    state === 'refuses' &&
    (row.id === 'math' || breaches.some(({ rule }) => malformed.includes(rule)))
  );
}

function lettersFor(call: CallForm, row: BackendRow, verdict: PassVerdict): string {
  if (raisesSomewhere(call, row, verdict)) return 'rfc';
  const isSilent = verdict.breaches.every(
    ({ rule, effect }) => effect === 'copies' || SILENT_RULES.includes(rule),
  );
  return BORNE_OUT_BY[verdict.state === 'fails' && isSilent ? 'unknown' : verdict.state];
}

export const gpuWith = (capability: number) => findGpu(`sm_${capability}`)!;

export interface Comparison {
  /** Verdicts on which the library had an answer. */
  compared: number;
  /** Those of them where the table said that it did not know the outcome. */
  unknown: number;
  picks: number;
  disagreements: { question: Question; what: string }[];
}

export function compare(
  library: Library,
  questions: Question[],
  { version, answers }: Answers,
  { onCpu = false } = {},
): Comparison {
  const result: Comparison = { compared: 0, unknown: 0, picks: 0, disagreements: [] };
  for (const [index, question] of questions.entries()) {
    const { call, capability } = question;
    const device = onCpu ? 'cpu' : gpuWith(capability);
    const { rows } = backendTable(call, device, { [library]: version }, library);
    const answer = answers[index];
    const disagree = (what: string) => result.disagreements.push({ question, what });
    for (const [position, row] of rows.entries()) {
      for (const [offset, pass] of (['forward', 'backward'] as const).entries()) {
        const letter = answer[2 * position + offset];
        if (letter === '-') continue;
        const verdict = row[pass];
        result.compared++;
        if (verdict.state === 'unknown') result.unknown++;
        if (!lettersFor(call, row, verdict).includes(letter))
          disagree(
            `${row.id} ${pass} is ${letter}, not ${verdict.state} [${verdict.breaches.map(({ rule }) => rule)}]`,
          );
      }
    }
    const chosen = rows[Number(answer.at(-1))] as BackendRow | undefined;
    const own = chosen?.[call.learned.length > 0 ? 'backward' : 'forward'];
    if (
      answer.endsWith('?') ||
      answer.startsWith('-') ||
      (own && raisesSomewhere(call, chosen!, own))
    )
      continue;
    // PyTorch may raise on such a mask before it has chosen.
    if (!chosen && call.tensors.mask?.shape.length === 1) continue;
    const picked = rows.find(({ isPicked }) => isPicked);
    result.picks++;
    if (picked !== chosen) disagree(`${chosen?.id} is picked, not ${picked?.id}`);
  }
  return result;
}
