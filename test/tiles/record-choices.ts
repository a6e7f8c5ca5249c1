/**
 * `npx tsx test/tiles/record-choices.ts FOLDER SEED[:COUNT][,…] [VERSION…]`: asks the releases in
 * FOLDER about each seed's calls, or COUNT of them, prints where the rules disagree, and stores the
 * answers. A stored question is not asked again. Without a VERSION it asks every release, and about
 * the default tiles too.
 */
import { writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { shorthandOf } from '../../extension/model/tiles/sides';
import type { Direction, Tiles } from '../../extension/model/tiles/types';
import { DEFAULTS_GRID, generateQuestions, type Question } from './choice-questions';
import {
  type Answer,
  askedCall,
  disagreementsWith,
  loadChoices,
  type RecordedDefaults,
  recordedFile,
  saveChoices,
} from './choice-recording';
import { askRelease, VERSIONS } from './releases';

type SeededQuestion = Question & { seed: number };

type Lowered =
  | { error: string; message: string }
  | { kernel: string; candidates: { tiles: Tiles; failure: string | null }[] };

function lineOf(question: Question) {
  const call = askedCall(question);
  return {
    ...call,
    target: question.target,
    // Unlike any other size, or dynamic=True would tie the batch to it and make it static.
    batch: 5,
    heads: 2 * (call.groupSize ?? 1),
    kvHeads: 2,
    isDynamic: call.isFullyDynamic ? true : call.isDynamic && 'lengths',
    source: false,
    checkUntil: 'llir',
  };
}

function answerOf(lowered: Lowered): Answer {
  if ('error' in lowered) return `raises ${lowered.error}`;
  const tiles = lowered.candidates.map(
    (each) => (each.failure ? '!' : '') + shorthandOf(each.tiles),
  );
  return [lowered.kernel === 'flex_decoding' ? 'decoding' : 'main', ...new Set(tiles)].join(' ');
}

function reasonOf(lowered: Lowered): string {
  if ('error' in lowered) return lowered.message.slice(0, 200);
  return lowered.candidates.find(({ failure }) => failure)?.failure ?? 'compiles';
}

const shorthand = (numbers: number[]) =>
  [numbers.slice(0, -2).join('x'), ...numbers.slice(-2)].join('/');

function saveDefaults(byVersion: Record<Direction, number[]>[][]): void {
  const defaults: RecordedDefaults = {};
  for (const [index, { target, dtype, qkDim, vDim }] of DEFAULTS_GRID.entries())
    defaults[[target, dtype, qkDim, vDim].join(' ')] = byVersion
      .map((answers) => [answers[index].forward, answers[index].backward].map(shorthand).join(','))
      .flatMap((tiles, at, all) => (tiles === all[at - 1] ? [] : `${VERSIONS[at]}=${tiles}`))
      .join(' ');
  writeFileSync(recordedFile('defaults.json'), `${JSON.stringify(defaults, null, 2)}\n`);
}

/** A part of a seed's questions is spread evenly, and differs from one release to the next. */
function questionsOf(text: string, version: string): SeededQuestion[] {
  const [seed, wanted = Infinity] = text.split(':').map(Number);
  const all = generateQuestions(seed, version);
  const count = Math.min(wanted, all.length);
  const offset = VERSIONS.indexOf(version);
  return all
    .filter((_, index) => ((index + offset) * count) % all.length < count)
    .map((question) => ({ seed, ...question }));
}

const keyOf = ({ call, target, pasted }: Question) => JSON.stringify([call, target, pasted]);

const [folder, seedsText = '', ...chosen] = process.argv.slice(2);
if (!/^\d+(:\d+)?(,\d+(:\d+)?)*$/.test(seedsText))
  throw new Error('Usage: record-choices.ts FOLDER SEED[:COUNT][,…] [VERSION…]');
const grid =
  chosen.length > 0 ? [] : DEFAULTS_GRID.map((each) => ({ ...each, defaultsOnly: true }));
const defaults: Record<Direction, number[]>[][] = [];

for (const version of chosen.length > 0 ? chosen : VERSIONS) {
  const questions = seedsText.split(',').flatMap((text) => questionsOf(text, version));
  const before = loadChoices();
  const known = new Map(before.map((each) => [keyOf(each), each]));
  const asked = questions.filter((question) => !known.has(keyOf(question)));
  const answers = askRelease(resolve(folder), version, [...asked.map(lineOf), ...grid]);
  defaults.push(answers.slice(asked.length) as Record<Direction, number[]>[]);
  let count = 0;
  for (const [index, question] of asked.entries()) {
    const { forward, backward } = answers[index] as Record<Direction, Lowered>;
    const each = { ...question, forward: answerOf(forward), backward: answerOf(backward) };
    known.set(keyOf(question), each);
    const disagreements = disagreementsWith(each);
    count += disagreements.length;
    const why = `  seed ${question.seed}: ${reasonOf(forward)} | ${reasonOf(backward)}`;
    if (disagreements.length > 0) console.log([...disagreements, why].join('\n'));
  }
  console.log(`${version}: ${count} of ${2 * asked.length} new answers disagree`);
  const isReplaced = ({ seed, call }: SeededQuestion) =>
    call.torch === version && questions.some((question) => question.seed === seed);
  saveChoices([
    ...before.filter((each) => !isReplaced(each)),
    ...questions.map((question) => ({ ...known.get(keyOf(question))!, seed: question.seed })),
  ]);
}
if (grid.length > 0) saveDefaults(defaults);
