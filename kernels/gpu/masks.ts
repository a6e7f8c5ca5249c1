/** A tile's biases and keep-mask, written into the table key by key. */
import type { Head, Range } from '../attention';
import { isInVisibleBlock } from '../masking';
import { FLOAT32_MAX } from '../range';
import type { Table } from './table';

/** float32's minimum stands for -Infinity, so a bias of that very value moves up by one step. */
const HIDDEN = -FLOAT32_MAX;
const LOWEST_VISIBLE = -3.4028232635611926e38;

export type Region = Record<'queries' | 'keys', Range>;

export function restoreLowest(score: number): number {
  return score === LOWEST_VISIBLE ? HIDDEN : score;
}

/** Whether the blocks or the bias hide all of it. */
export function isHidden(head: Head, region: Region): boolean {
  return shareOfBlocksShown(head, region) === 0 || isBiasAll(-Infinity, head, region);
}

/** Their address, or 0 where nothing is added or hidden. */
export function addBiases(table: Table, tile: number, head: Head, region: Region): number {
  const showsAll = shareOfBlocksShown(head, region) === 1;
  if (showsAll && isBiasAll(0, head, region)) return 0;
  const { queries, keys } = region;
  const start = table.reserve(tile * (keys.end - keys.start));
  const { floats } = table;
  const { values, rowStride = 0 } = head.bias ?? {};
  for (let query = queries.start; query < queries.end; query++) {
    let at = start + query - queries.start;
    for (let key = keys.start; key < keys.end; key++, at += tile) {
      const value = values ? values[query * rowStride + key] : 0;
      const isShown = value !== -Infinity && (showsAll || isInVisibleBlock(head, query, key));
      floats[at] = isShown ? Math.max(value, LOWEST_VISIBLE) : HIDDEN;
    }
  }
  return start;
}

/** Their address, or 0 without dropout. */
export function addKeeps(table: Table, tile: number, head: Head, region: Region): number {
  if (!head.dropout) return 0;
  const { queries, keys } = region;
  const start = table.reserve(tile * (keys.end - keys.start));
  const [{ floats }, { keep }] = [table, head.dropout];
  for (let query = queries.start; query < queries.end; query++) {
    let at = start + query - queries.start;
    for (let key = keys.start; key < keys.end; key++, at += tile) {
      floats[at] = keep[query * head.keys + key] ? 1 : 0;
    }
  }
  return start;
}

function shareOfBlocksShown(head: Head, { queries, keys }: Region): number {
  const { blocks } = head;
  if (!blocks) return 1;
  let [shown, all] = [0, 0];
  const firstQuery = queries.start - (queries.start % blocks.queries);
  for (let query = firstQuery; query < queries.end; query += blocks.queries) {
    for (let key = keys.start - (keys.start % blocks.keys); key < keys.end; key += blocks.keys) {
      shown += Number(isInVisibleBlock(head, query, key));
      all++;
    }
  }
  return shown / all;
}

function isBiasAll(value: number, { bias }: Head, { queries, keys }: Region): boolean {
  if (!bias) return value === 0;
  const end = bias.rowStride ? queries.end : queries.start + 1;
  for (let query = queries.start; query < end; query++) {
    for (let key = keys.start; key < keys.end; key++) {
      if (bias.values[query * bias.rowStride + key] !== value) return false;
    }
  }
  return true;
}
