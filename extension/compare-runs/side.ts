/** One run's call, and the heads of it that were kept. */
import { CallReader, gridOf } from '../analysis/read/call-reader';
import type { Call, Capture, TensorSource } from '../capture/capture';
import { HeadGrid, type HeadIndex } from '../model/heads';
import type { Floats } from '../model/matrix';
import type { ComparedTensor } from '../protocol/comparison';

const KEY_AXES = { k: -2, v: -2, dk: -2, dv: -2, mask: -1, dbias: -1 } as const;

export class Side {
  readonly call: Call;
  /** The call that has the values: this one, or the part that was cut from it. */
  readonly keptCall: Call;
  /** The same, with the rows of a cache that no query sees. */
  readonly storedCall: Call;
  /** The samples and heads of the whole call. */
  readonly grid: HeadGrid;
  /** The kept heads, numbered across all samples of the whole call. */
  readonly kept: { first: number; count: number };
  readonly source: TensorSource;
  private readonly keptGrid: HeadGrid;

  constructor(call: Call, capture: Capture, keys?: number) {
    const isPart = ({ cut, process, time }: Call): boolean =>
      cut !== undefined && process === call.process && time === call.time;
    this.storedCall = (call.hasCut && capture.calls.find(isPart)) || call;
    this.call = keys ? withKeys(call, keys) : call;
    this.keptCall = keys ? this.call : this.storedCall;
    this.source = capture.source;
    this.grid = call.cut ? new HeadGrid([call.cut.shape]) : gridOf(call);
    this.keptGrid = gridOf(this.keptCall);
    const { sample = 0, head = 0 } = this.keptCall.cut ?? {};
    const count = this.keptGrid.samples * this.keptGrid.heads;
    this.kept = { first: sample * this.grid.heads + head, count };
  }

  get headCount(): number {
    return this.grid.samples * this.grid.heads;
  }

  /** The shapes of a call that raised may disagree, so that it has no heads to read. */
  hasValues(tensor: ComparedTensor): boolean {
    const { tensors, stored } = this.keptCall;
    return Boolean(tensors.out && stored[tensor]);
  }

  indexOf(head: number): HeadIndex {
    return this.keptGrid.fromFlat(head - this.kept.first);
  }

  matrix(tensor: ComparedTensor, head: number): Floats {
    return new CallReader(this.keptCall, this.source).matrix(tensor, this.indexOf(head));
  }
}

function withKeys(call: Call, keys: number): Call {
  const tensors = { ...call.tensors };
  for (const role of Object.keys(KEY_AXES) as (keyof typeof KEY_AXES)[]) {
    const [facts, axis] = [tensors[role], KEY_AXES[role]];
    if (facts && (facts.shape.at(axis) ?? 1) > keys)
      tensors[role] = { ...facts, shape: facts.shape.with(axis, keys) };
  }
  return { ...call, tensors };
}
