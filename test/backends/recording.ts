/** The answers that record.ts got from PyPI's builds, stored by what changed between releases. */
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Answers, Library } from './answers';
import { generateCalls, type Question } from './calls';

export const SURVEYS = {
  'torch-cuda': { library: 'torch', device: 'cuda', count: 3000 },
  'torch-cpu': { library: 'torch', device: 'cpu', count: 1000 },
  'xformers-cuda': { library: 'xformers', device: 'cuda', count: 4000 },
} satisfies Record<string, { library: Library; device: 'cpu' | 'cuda'; count: number }>;

export type Survey = keyof typeof SURVEYS;

interface Recording {
  /** Of the questions, which are generated again. */
  digest: string;
  versions: string[];
  /** From "tt0 3:rr1", which changes at versions[3], to the questions that were answered so. */
  histories: Record<string, string>;
}

const fileOf = (check: Survey) => join(import.meta.dirname, 'recorded', `${check}.json`);

export function digestOf(questions: Question[]): string {
  return createHash('sha256').update(JSON.stringify(questions)).digest('hex').slice(0, 16);
}

export function questionsOf(check: Survey): Question[] {
  const { count, device } = SURVEYS[check];
  return generateCalls(2, count, { giants: device === 'cuda' });
}

export function saveRecording(check: Survey, releases: Answers[]): void {
  const questions = questionsOf(check);
  const histories = new Map<string, number[]>();
  for (const index of questions.keys()) {
    const history = releases
      .map(({ answers }) => answers[index])
      .flatMap((answer, at, all) => (answer === all[at - 1] ? [] : at ? `${at}:${answer}` : answer))
      .join(' ');
    histories.set(history, [...(histories.get(history) ?? []), index]);
  }
  const recording: Recording = {
    digest: digestOf(questions),
    versions: releases.map(({ version }) => version),
    histories: Object.fromEntries([...histories].map(([key, all]) => [key, all.join(' ')])),
  };
  writeFileSync(fileOf(check), `${JSON.stringify(recording, null, 2)}\n`);
}

export function loadRecording(check: Survey): { questions: Question[]; releases: Answers[] } {
  const questions = questionsOf(check);
  const { digest, versions, histories }: Recording = JSON.parse(
    readFileSync(fileOf(check), 'utf8'),
  );
  if (digest !== digestOf(questions))
    throw new Error('The generated calls are not the recorded ones. Run test/backends/record.ts.');
  const releases = versions.map((version) => ({ version, answers: [] as string[] }));
  for (const [history, indices] of Object.entries(histories)) {
    for (const step of `0:${history}`.split(' ')) {
      const [since, answer] = step.split(':');
      for (const { answers } of releases.slice(Number(since)))
        for (const index of indices.split(' ')) answers[Number(index)] = answer;
    }
  }
  return { questions, releases };
}
