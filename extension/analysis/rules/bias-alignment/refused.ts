/** Memory-efficient kernels load a bias 16 bytes at a time, so each of its rows must start on a boundary. */
import type { Call } from '../../../capture/capture';
import { MISALIGNED } from '../../../errors/pytorch';
import { BIAS_STRIDE } from '../../../errors/xformers';
import { ownBackends } from '../../read/backends';
import { ranThrough, trialIn } from '../../read/layouts';
import { forEachLayout } from '../rule';
import { detectionOf } from './describe';

export const biasRefused = forEachLayout((subject) => {
  const { layout, call, failure, gpu } = subject;
  const trial = trialIn(layout, 'padded-bias');
  if (failure && isAboutBias(failure.exception.message)) {
    // The library lists every reason, and another may be the one that decides.
    const found =
      trial && !ranThrough(trial)
        ? undefined
        : detectionOf(subject, `${libraryOf(call)} refuses the bias`);
    const change =
      "the bias sliced from a padded one and the call made again in the script's process";
    const proof = {
      change,
      measure: 'its result',
      before: 'an exception',
      after: 'finite gradients',
    };
    return found && { ...found, isCrash: true, prove: () => trial && proof };
  }
  if (!call || call.raised || !gpu) return undefined;
  const backends = ownBackends(call, gpu);
  const isStopped = backends.every(({ verdict }) => ['refuses', 'fails'].includes(verdict.state));
  const backend = backends.find(({ verdict }) => {
    const stops = verdict.breaches.filter(({ effect }) => effect !== 'copies');
    return (
      stops.length > 0 &&
      stops.every(({ rule }) => rule.startsWith('bias-') && rule.includes('align'))
    );
  });
  if (!backend || !(isStopped || backend.isPicked)) return undefined;
  const found = detectionOf(
    subject,
    `predicted, not run: on ${gpu.name}, ${backend.name} refuses the bias`,
  );
  return (
    found && { ...found, severity: 'warning', predicted: { backend: backend.id, gpu: gpu.name } }
  );
});

function libraryOf(call: Call | undefined): string {
  return call?.traits.library ?? 'the kernel';
}

function isAboutBias(errorText: string): boolean {
  return BIAS_STRIDE.test(errorText) || MISALIGNED.exec(errorText)?.[1] === 'attn_bias';
}
