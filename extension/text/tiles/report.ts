/** `attnscope tiles`. The report's fields are a contract, like those of a check's. */
import { pageOf } from '../../model/finding-codes';
import { type Alternative, alternativesFor } from '../../model/tiles/advice';
import type { Fit } from '../../model/tiles/fit';
import { opposite, planTiles, type TilePlan, type TileQuestion } from '../../model/tiles/plan';
import { flexRelease } from '../../model/tiles/releases';
import type { Finding, Problem } from '../../protocol/report';
import type { FitReport, TilesReport } from '../../protocol/tile-report';
import { describeOpposite, describeOutcomes, describeQuestion, describeRanking } from './describe';
import { tileFindingOf } from './finding';

function fitReport({ tiles, footprint, fits, occupancy }: Fit): FitReport {
  const { bytes, low, high, basis, buffers, tensorMemory } = footprint;
  return {
    tiles,
    sharedBytes: bytes,
    range: [low, high],
    basis,
    fits,
    buffers,
    tensorMemory,
    occupancy,
  };
}

export function tilesReport(question: TileQuestion): TilesReport {
  const { kernel, call, gpu, direction } = question;
  const plan = planTiles(question);
  const alternatives = alternativesFor(question);
  const { series, triton } = flexRelease(call.torch);
  return {
    version: 1,
    kernel,
    direction,
    gpu: { name: gpu.name, target: gpu.target },
    release: kernel === 'flex' ? { torch: series, triton } : undefined,
    description: describeQuestion(question),
    outcome: plan.outcome,
    summary: describeOutcomes(question),
    otherDirection: describeOpposite(question),
    ...(plan.fit
      ? fitReport(plan.fit)
      : { tiles: null, sharedBytes: null, fits: plan.refusal ? false : null }),
    limitBytes: gpu.limits.sharedPerBlock,
    fallback: plan.fallback && fitReport(plan.fallback),
    alternatives: alternatives.map((each) => ({ options: each.options, ...fitReport(each) })),
    rankedBy: describeRanking(alternatives),
    findings: findingsOf(question, plan, alternatives),
    notes: plan.remarks,
    problem: problemOf(question, plan),
  };
}

function findingsOf(question: TileQuestion, plan: TilePlan, others: Alternative[]): Finding[] {
  const finding = tileFindingOf(question, plan, others);
  if (!finding) return [];
  const { code, isFailure, title, message, fix, figures } = finding;
  return [
    {
      code,
      severity: isFailure ? 'warning' : 'note',
      file: '',
      line: 0,
      title,
      related: [],
      message: `On ${question.gpu.name}, ${message}`,
      evidence: { step: 0, module: null, figures },
      fix: { summary: fix, verified: false },
      docs: pageOf(code),
      predicted: { backend: question.kernel, gpu: question.gpu.name },
    },
  ];
}

/** Options that break a rule are bad input. A call that breaks one by itself is a finding. */
function problemOf(question: TileQuestion, plan: TilePlan): Problem | undefined {
  if (plan.outcome === 'unknown')
    return { code: 'not-compared', message: plan.remarks[0], nextStep: 'Only a compile can tell.' };
  return brokenByOptions(question) ?? brokenByOptions(opposite(question));
}

function brokenByOptions(question: TileQuestion): Problem | undefined {
  const { refusal } = planTiles(question);
  if (refusal?.kind !== 'illegal') return undefined;
  const bare = planTiles({ ...question, call: { ...question.call, options: {} } });
  if (bare.refusal?.rule === refusal.rule) return undefined;
  return { code: 'usage', message: refusal.rule, nextStep: refusal.fix };
}
