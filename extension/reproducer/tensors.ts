/** The storages that a script loads, and the views that it takes of them. */
import { gridOf } from '../analysis/read/call-reader';
import { describeKept } from '../analysis/report/circumstances';
import type { StoredTensor } from '../capture/capture';
import type { TensorFacts } from '../capture/schema';
import { extentOf, type HeadIndex } from '../model/heads';
import { numbers } from './python';
import { type Input, needsKernel, type Subject } from './subject';

/** A float64 reference of more would need gigabytes. */
const MAX_SCORES = 2 ** 24;
/** In elements. The script allocates all that lies before a tensor. */
const LARGEST_OFFSET = 2 ** 24;
/** No kernel needs a coarser alignment. */
const ALIGNMENT = 4096;

const variableFor = (input: Input | 'gradOut'): string =>
  input === 'gradOut' ? 'grad_out' : input;

/** Elements `start` to `end` of one of the run's storages. */
export interface Storage {
  name: string;
  dtype: TensorFacts['dtype'];
  stored: StoredTensor;
  start: number;
  end: number;
}

export interface Tensors {
  storages: Storage[];
  code: string[];
  remarks: string[];
  /** Only one head is loaded. */
  isNarrowed: boolean;
}

export function tensorsOf(subject: Subject, inputs: (Input | 'gradOut')[]): Tensors {
  const { call } = subject;
  const head = headToKeep(subject);
  const storages = new Map<string, Storage>();
  const views = inputs.flatMap((input) => {
    const [whole, stored] = [call.tensors[input], call.stored[input]];
    if (!whole || !stored) return [];
    const facts = head ? narrowed(whole, gridOf(call).offsetIn(whole, head)) : whole;
    const [start, end] = [facts.storageOffset, facts.storageOffset + extentOf(facts)];
    const key = JSON.stringify([stored.path, stored.key]);
    const storage = storages.get(key) ?? { name: '', dtype: facts.dtype, stored, start, end };
    storage.name = [storage.name, variableFor(input)].filter(Boolean).join('_');
    [storage.start, storage.end] = [Math.min(start, storage.start), Math.max(end, storage.end)];
    storages.set(key, storage);
    return [{ input, facts, storage }];
  });
  const droppedOf = ({ start }: Storage): number =>
    start > LARGEST_OFFSET ? start - (start % ALIGNMENT) : 0;
  const code = [
    ...[...storages.values()].map((storage) => {
      const { name, dtype, start } = storage;
      return `${name}_storage = load("${name}", torch.${dtype}, start=${start - droppedOf(storage)})`;
    }),
    '# The shape, the strides and the storage offset.',
    ...views.map(({ input, facts: { shape, strides, storageOffset }, storage }) => {
      const layout = [numbers(shape), numbers(strides), storageOffset - droppedOf(storage)];
      return `${variableFor(input)} = ${storage.name}_storage.as_strided(${layout.join(', ')})`;
    }),
  ];
  const remarks = [
    head && `The call is large, so only sample ${head.sample}, head ${head.head} is kept.`,
    call.cut && `Only ${describeKept(call)} was recorded, as a contiguous copy.`,
    [...storages.values()].some(droppedOf) &&
      'A large storage offset was reduced. Its alignment is the same.',
  ].filter((remark) => typeof remark === 'string');
  return { storages: [...storages.values()], code, remarks, isNarrowed: head !== undefined };
}

/** An exception, or an unknown kernel's mistake, may depend on any size. Such a call stays whole. */
function headToKeep({ call, finding, symptom }: Subject): HeadIndex | undefined {
  if (symptom.kind === 'raises' || needsKernel(call) || call.cut) return undefined;
  const grid = gridOf(call);
  const [queries = 1, keys = 1] = [call.tensors.q, call.tensors.k].map(({ shape }) => shape.at(-2));
  const heads = grid.samples * grid.heads;
  if (heads === 1 || heads * queries * keys <= MAX_SCORES) return undefined;
  const { sample, head } = finding?.evidence ?? {};
  if (sample !== undefined && head !== undefined) return { sample, head };
  const failed = symptom.kind === 'nonfinite' ? call.tensors[symptom.tensor] : undefined;
  return failed?.nonfinite
    ? grid.headAt(failed.shape, failed.nonfinite.first)
    : grid.fromFlat(call.scores?.largestIn ?? 0);
}

function narrowed(facts: TensorFacts, offset: number): TensorFacts {
  const shape = facts.shape.map((size, axis, { length }) => (axis < length - 2 ? 1 : size));
  return { ...facts, shape, storageOffset: facts.storageOffset + offset };
}
