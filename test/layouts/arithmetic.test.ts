/** Holds the arithmetic of strides and offsets to PyTorch's, on seeded chains of views. */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { flawsOf } from '../../extension/model/packing';
import {
  addressOf,
  contiguousStrides,
  differingAxes,
  gapsIn,
  indicesAt,
  isContiguous,
  misalignedAxes,
  overlaps,
  padded,
} from '../../extension/model/strides';
import { contentAt } from '../../webview/strides/window';
import { fromEnvironment } from '../support/files';

const { views, jagged } = JSON.parse(
  execFileSync(fromEnvironment('ATTNSCOPE_PYTHON'), [join(import.meta.dirname, 'in_pytorch.py')], {
    encoding: 'utf8',
    maxBuffer: 2 ** 28,
  }),
);

function indicesOf(shape: number[]): number[][] {
  return shape.reduce<number[][]>(
    (indices, size) =>
      indices.flatMap((index) => Array.from({ length: size }, (_, at) => [...index, at])),
    [[]],
  );
}

test('the views reach both sides of every question', () => {
  for (const count of [
    views.filter((view) => view.isContiguous).length,
    views.filter((view) => view.overlaps).length,
    views.filter((view) => view.strides.includes(0)).length,
    views.filter((view) => gapsIn(view) > 0).length,
  ]) {
    expect(count).toBeGreaterThan(100);
    expect(count).toBeLessThan(views.length - 100);
  }
});

test('an index leads to the element that PyTorch reads', () => {
  for (const view of views)
    expect(indicesOf(view.shape).map((index) => addressOf(view, index))).toEqual(view.addresses);
});

test('an address leads back to every index that is there, and to no other', () => {
  for (const view of views) {
    const expected = Array.from({ length: view.storageSize + 1 }, (): string[] => []);
    indicesOf(view.shape).forEach((index, flat) => {
      if (index.every((at, axis) => at === 0 || view.strides[axis] > 0))
        expected[view.addresses[flat]].push(index.join());
    });
    const found = expected.map((_, address) =>
      indicesAt(view, address, Infinity).map(String).sort(),
    );
    expect(found).toEqual(expected.map((indices) => indices.sort()));
    expect(expected.map((_, address) => contentAt(view, address).kind === 'own')).toEqual(
      expected.map((indices) => indices.length > 0),
    );
  }
});

test('contiguity, overlap and gaps are as PyTorch has them', () => {
  for (const view of views) {
    expect([isContiguous(view), overlaps(view)]).toEqual([view.isContiguous, view.overlaps]);
    expect(contiguousStrides(view.shape)).toEqual(view.contiguousStrides);
    const span = Math.max(...view.addresses) - Math.min(...view.addresses) + 1;
    if (!view.overlaps) expect(gapsIn(view)).toBe(span - new Set(view.addresses).size);
  }
});

test('an axis is misaligned if a step along it moves the pointer off 16 bytes, and padding cures that', () => {
  for (const view of views) {
    const expected = [...view.shape.keys()]
      .slice(0, -1)
      .filter((axis) => view.stepBytes[axis] % 16);
    expect(misalignedAxes(view).filter((axis) => view.shape[axis] > 1)).toEqual(expected);
    if (view.strides.at(-1) === 0) continue;
    expect(differingAxes(padded(view), view.paddedStrides)).toEqual([]);
    if (view.dtype !== 'bool') expect(misalignedAxes(padded(view))).toEqual([]);
  }
});

test("uncovered and overlapping rows are those that none, or several, of a jagged tensor's items hold", () => {
  const kinds = new Set<string>();
  for (const { holders, ...offsets } of jagged) {
    const flaws = flawsOf({ kind: 'jagged', ...offsets });
    const kindAt = (row: number) => flaws.find(({ start, end }) => row >= start && row < end)?.kind;
    expect(holders.map((_, row) => kindAt(row))).toEqual(
      holders.map((count) => (count === 1 ? undefined : count ? 'overlap' : 'uncovered')),
    );
    kinds.add(flaws.at(0)?.kind ?? 'none');
  }
  expect([...kinds].sort()).toEqual(['none', 'overlap', 'uncovered']);
});
