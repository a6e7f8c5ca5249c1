/** One model's operations in its first forward passes. */
import type { Call } from '../../capture/capture';
import type { Operation } from '../../capture/operation-schema';
import { sizeOf } from '../../model/heads';
import { FLOAT_DTYPES, type FloatDtype } from '../../model/precision';
import type { CodeLine } from '../../protocol/comparison';

export class Trace {
  /** In the order in which they ran. */
  readonly operations: Operation[];
  private readonly byId: Map<number, Operation>;

  constructor(operations: Iterable<Operation>) {
    this.operations = [...operations].sort((a, b) => a.id - b.id);
    this.byId = new Map(this.operations.map((each) => [each.id, each]));
  }

  get(id: number | undefined): Operation | undefined {
    return this.byId.get(id ?? -1);
  }

  all(ids: number[] = []): Operation[] {
    return ids.flatMap((id) => this.get(id) ?? []);
  }

  of(call: Call): Operation | undefined {
    return this.get(call.traced?.operation);
  }

  parentsOf({ id, parents }: Operation): Operation[] {
    return this.all(parents.filter((parent) => parent < id));
  }

  /** `from` and what they were computed from, in order, as far as `follows` allows. */
  ancestors(from: Operation[], follows: (each: Operation) => boolean = () => true): Operation[] {
    const found = new Set(from);
    for (const each of found)
      for (const parent of this.parentsOf(each)) if (follows(parent)) found.add(parent);
    return [...found].sort((a, b) => a.id - b.id);
  }

  /** The tables, masks and weights that these read, with the operations that made them. */
  constantsOf(operations: Operation[]): Operation[] {
    return this.ancestors(operations, isConstant).filter(isConstant);
  }

  descendants(from: Operation): Operation[] {
    const found = new Set([from.id]);
    return this.operations.filter(({ id, parents }) => {
      const descends = parents.some((parent) => found.has(parent));
      if (descends) found.add(id);
      return descends;
    });
  }
}

export function isConstant({ kind }: Operation): boolean {
  return kind !== 'activation';
}

export function countOf({ shape }: Operation): number {
  return sizeOf(shape);
}

export function lineOf({ location, module }: Pick<Operation, 'location' | 'module'>): CodeLine {
  return { file: '', line: 0, text: '', ...location, module };
}

export function coarsest(dtypes: (string | undefined)[]): FloatDtype {
  return FLOAT_DTYPES.findLast((dtype) => dtypes.includes(dtype)) ?? 'float32';
}

/** float64 counts as float32, since nearly every model has some of that. */
export function isCoarser(dtype: string, than: FloatDtype): boolean {
  return coarsest([dtype, than, 'float32']) !== coarsest([than, 'float32']);
}

export function isInLibrary(place: { file: string } | undefined): boolean {
  return /[\\/](site|dist)-packages[\\/]/.test(place?.file ?? '');
}
