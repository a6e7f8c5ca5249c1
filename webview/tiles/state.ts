/** What the tiling and shared-memory views are both looking at. */
import { COMMON_GPU, type Gpu, GPUS } from '../../extension/model/gpus';
import { PREFIXES } from '../../extension/model/tiles/options';
import { optionsFor } from '../../extension/model/tiles/pasting';
import type { TilePlan, TileQuestion } from '../../extension/model/tiles/plan';
import type { Direction, TileCall, Tiles } from '../../extension/model/tiles/types';
import type { GpuChoices, TileSubject } from '../../extension/protocol/tiles';

export interface TileState extends Omit<TileQuestion, 'figures'> {
  subject: TileSubject;
}

/** What the controls and both views are given. */
export interface TileProps {
  state: TileState;
  onChange: (state: TileState) => void;
  question: TileQuestion;
  plan: TilePlan;
  gpus: Gpu[];
}

export function stateFor(
  subject: TileSubject,
  gpu: Gpu | undefined,
  direction: Direction = 'backward',
): TileState {
  const { kernel, call } = subject;
  return { subject, kernel, call, direction, gpu: gpu ?? COMMON_GPU };
}

/** The compiler's figures are of the call as it was. */
export function questionOf({ subject, ...question }: TileState): TileQuestion {
  const [now, then] = [question, subject].map(({ call }) =>
    JSON.stringify({ ...call, options: {} }),
  );
  return { ...question, figures: now === then ? subject.figures : [] };
}

export function withCall(state: TileState, change: Partial<TileCall>): TileState {
  return { ...state, call: { ...state.call, ...change } };
}

/** Tiles that the release would not take are set anyway, so that it says why. */
export function withTiles(state: TileState, tiles: Tiles, change: Partial<Tiles> = {}): TileState {
  const { call, gpu, direction } = state;
  const prefix = PREFIXES[direction];
  const options = optionsFor({ ...tiles, ...change }, call, gpu.target);
  const others = Object.entries(call.options).filter(
    ([key]) => !(key.replace(prefix, '') in change),
  );
  return withCall(state, { options: options ?? { ...Object.fromEntries(others), ...change } });
}

/** One of each name, the user's own first. */
export function gpusFor({ gpu, subject }: TileState, { custom, local }: GpuChoices): Gpu[] {
  const all = [subject.gpu, local, ...custom, ...GPUS, gpu].filter((each) => each !== undefined);
  return all.filter(({ name }, at) => all.findIndex((each) => each.name === name) === at);
}
