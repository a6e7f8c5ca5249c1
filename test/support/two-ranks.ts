/** Runs the scripts in test/stacks/scripts on two ranks, with and without the probe. */
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect } from 'vitest';
import type { Report } from '../../extension/protocol/report';
import { attnscope, lineWith, project, PYTHON, TEST_ENV, WITHOUT_DAWN } from './cli';
import { ROOT } from './files';

const FOLDER = join(ROOT, 'test', 'stacks', 'scripts');
export const SCRIPTS = Object.fromEntries(
  readdirSync(FOLDER)
    .filter((name) => name.endsWith('.py'))
    .map((name) => [name, readFileSync(join(FOLDER, name), 'utf8')]),
);
export const TORCHRUN = [
  PYTHON,
  '-m',
  'torch.distributed.run',
  '--standalone',
  '--nproc-per-node=2',
];
export const ATTENTION_LINE = lineWith(SCRIPTS['model.py'], '# attends');
const ENV = { ...WITHOUT_DAWN, PET_LOCAL_ADDR: '127.0.0.1' };

export function probed(options: string[], command: string[], env: NodeJS.ProcessEnv = {}) {
  return attnscope([...options, '--json', '--', ...command], project(SCRIPTS), { ...ENV, ...env });
}

/** A digest of each rank's weights and random state. */
export function weightsIn(stderr: string): string[] {
  const digests = stderr.match(/weights \d \w{64}/g) ?? [];
  expect(digests).toHaveLength(2);
  return [...digests].sort();
}

export async function weightsAlone([program, ...args]: string[], env: NodeJS.ProcessEnv = {}) {
  const options = { cwd: project(SCRIPTS), env: { ...process.env, ...TEST_ENV, ...ENV, ...env } };
  return weightsIn((await promisify(execFile)(program, args, options)).stderr);
}

/** By property: "held", "failed", or why it was not tested. */
export function experimentsIn({ coverage }: Report): Record<string, string | undefined> {
  return Object.fromEntries(
    (coverage.experiments ?? []).map(({ property, outcome, reason }) => [
      property,
      outcome === 'untested' ? reason : outcome,
    ]),
  );
}

/** Of both layers on both ranks. */
export function expectGradientsCompared({ coverage }: Report): void {
  expect(coverage.ranks).toEqual([0, 1]);
  expect(coverage.sites.map(({ compared, hasUnreadCalls }) => [compared, hasUnreadCalls])).toEqual(
    Array(4).fill(['gradients', undefined]),
  );
}
