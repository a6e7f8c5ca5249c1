/** Reads `heads.jsonl`. While a watch appends to it, only the new lines are read. */
import { closeSync, openSync, readSync } from 'node:fs';
import * as z from 'zod';
import { HEAD_MEASURES, type HeadMeasure, type HeadReading } from '../model/head-health';
import { count, list } from './common-schema';
import { entryAt, reading } from './files';
import { parseJson } from './json';
import { LIMITS, pastLimit } from './limits';

const byHead = list(z.number().nonnegative().nullable(), LIMITS.heads).optional();
const measures = Object.fromEntries(HEAD_MEASURES.map((measure) => [measure, byHead]));
const lineSchema = z.compile(
  z.object({ step: count, site: count, ...(measures as Record<HeadMeasure, typeof byHead>) }),
);

/** The probe replaces the file when it thins it, and then these are no longer where they were. */
const BYTES_COMPARED = 256;
const LOGS_KEPT = 2;
const NEWLINE = 0x0a;

interface Progress {
  bySite: Map<number, HeadReading[]>;
  end: number;
  lastBytes: Buffer;
  lines: number;
}

/** The latest used is last. */
const recent = new Map<string, Progress>();

/** By the log's own id of a site, its readings in order of step. */
export function readHeadLog(file: string): Map<number, HeadReading[]> {
  const size = entryAt(file, 'file')?.size ?? 0;
  if (size > LIMITS.headBytes) throw pastLimit(file, LIMITS.headBytes, 'bytes');
  let known = recent.get(file);
  recent.delete(file);
  if (size === 0) return new Map();
  let text = known && bytesOf(file, known.end - known.lastBytes.length, size);
  if (!known || !text?.subarray(0, known.lastBytes.length).equals(known.lastBytes)) {
    known = { bySite: new Map(), end: 0, lastBytes: Buffer.alloc(0), lines: 0 };
    text = bytesOf(file, 0, size);
  }
  let start = known.lastBytes.length;
  for (let end; (end = text.indexOf(NEWLINE, start)) >= 0; start = end + 1) {
    const where = `${file}, line ${++known.lines}`;
    if (known.lines > LIMITS.headLines) throw pastLimit(file, LIMITS.headLines, 'lines');
    const line = new TextDecoder().decode(text.subarray(start, end));
    if (line.trim()) add(known.bySite, parseJson(lineSchema, line, where));
  }
  known.end += start - known.lastBytes.length;
  known.lastBytes = Buffer.from(text.subarray(Math.max(0, start - BYTES_COMPARED), start));
  recent.set(file, known);
  for (const old of [...recent.keys()].slice(0, -LOGS_KEPT)) recent.delete(old);
  return known.bySite;
}

/** A later line of the same step adds to the earlier one. */
function add(bySite: Progress['bySite'], { site, ...read }: HeadReading & { site: number }): void {
  const readings = bySite.get(site) ?? [];
  bySite.set(site, readings);
  const last = readings.at(-1);
  if (last?.step === read.step) Object.assign(last, read);
  else if (!last || last.step < read.step) readings.push(read);
}

function bytesOf(path: string, start: number, end: number): Buffer {
  return reading(path, () => {
    const [file, buffer] = [openSync(path, 'r'), Buffer.allocUnsafe(Math.max(0, end - start))];
    try {
      return buffer.subarray(0, readSync(file, buffer, { position: start }));
    } finally {
      closeSync(file);
    }
  });
}
