/** Seeded calls: a sound one, with a few twists. */
import { contiguous } from '../../extension/model/backends/edits';
import { INPUTS } from '../../extension/model/backends/subject';
import type { CallForm } from '../../extension/model/backends/types';
import { seededRandom } from '../support/heads';
import {
  addMask,
  addVariant,
  CORNERS,
  GIANTS,
  HEADS,
  type Input,
  KV,
  LAYOUTS,
  LENGTH,
  makeRagged,
  MISTAKES,
  OPTIONS,
  type Pick,
  resize,
  SIZES,
  transposed,
  type Twist,
} from './twists';

export interface Question {
  call: CallForm;
  /** An NVIDIA GPU's. */
  capability: number;
}

export function generateCalls(seed: number, count: number, { giants = true } = {}): Question[] {
  const random = seededRandom(seed);
  const pick: Pick = (...items) => items[Math.floor(random() * items.length)];
  return Array.from({ length: count }, () => {
    const dtype = pick(
      'float16',
      'float16',
      'bfloat16',
      'bfloat16',
      pick('float32', 'float32', 'float32', 'float64'),
    );
    const shape = [pick(2, 2, 1), 4, pick(16, 43, 130), pick(64, 64, 64, 8)];
    const [q, k, v] = INPUTS.map(() => contiguous(dtype, shape));
    const learned = pick<CallForm['learned']>([...INPUTS], [...INPUTS], ['v'], []);
    const call: CallForm = { tensors: { q, k, v }, causal: false, dropout: 0, learned };
    const capability = pick(70, 75, 80, 80, 86, 89, 90, 90, 90, 100, 100, 120);
    const maybe = (chance: number, ...twists: Twist[]) => {
      if (random() < chance) pick(...twists)(call, pick);
    };
    if (random() < 0.01) {
      // Recent releases return from an empty call before any other check, so it gets no other twist.
      resize(call, pick<readonly Input[]>(KV, ['q']), LENGTH, 0);
      return { call, capability: pick(80, 90) };
    }
    if (random() < 0.1) {
      maybe(giants ? 0.15 : 0, ...GIANTS);
      maybe(1, ...CORNERS);
      return { call, capability };
    }
    maybe(0.6, ...SIZES);
    maybe(0.3, ...SIZES);
    maybe(giants ? 0.1 : 0, ...GIANTS);
    maybe(0.14, ...MISTAKES);
    maybe(0.4, () =>
      INPUTS.forEach((role) => (call.tensors[role] = transposed(call.tensors[role], HEADS))),
    );
    maybe(0.18, ...LAYOUTS);
    maybe(0.5, ...OPTIONS);
    maybe(0.25, ...OPTIONS);
    maybe(0.16, makeRagged);
    maybe(call.ragged ? 0.05 : 0.3, addMask);
    maybe(call.ragged ? 0.15 : 0.07, addVariant);
    return { call, capability };
  });
}
