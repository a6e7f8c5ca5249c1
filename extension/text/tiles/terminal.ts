/** `attnscope tiles` as plain text. */
import { counted, grouped } from '../../model/format';
import { byName } from '../../model/tiles/buffers';
import type { FitReport, TilesReport } from '../../protocol/tile-report';
import type { WorkgroupReport } from '../../protocol/tiles';
import { paragraphs, plain } from '../terminal';
import {
  describeBasis,
  describeBriefly,
  describeOccupancy,
  describeTiles,
  formatOptions,
} from './describe';

export function formatTiles(report: TilesReport, root: string): string {
  const { description, gpu, outcome, alternatives, findings, notes } = report;
  const target = gpu.name === gpu.target ? '' : ` (${gpu.target})`;
  return paragraphs([
    [
      `${description}, on ${gpu.name}${target}: ${report.summary}.`,
      ...(report.tiles ? formatFit(report) : []),
    ],
    report.otherDirection ? [report.otherDirection] : [],
    ...findings.map(({ severity, code, message, fix, docs }) => [
      `${severity} [${code}]`,
      `  ${message}`,
      ...(alternatives.length === 0 ? [`  Fix: ${fix.summary}`] : []),
      `  More: ${root}/${docs}`,
    ]),
    alternatives.length === 0
      ? []
      : [
          `${outcome === 'fits' ? 'These fit too' : 'These fit'}. ${report.rankedBy}`,
          ...alternatives.flatMap(({ tiles, options, range, basis, occupancy }, at) => [
            `  ${at + 1}. ${describeTiles(tiles)}: ${describeBriefly({ basis, low: range[0], high: range[1] })}, at most ${counted(occupancy.blocks, 'block')} per SM`,
            `     ${formatOptions(options)}`,
          ]),
        ],
    notes,
  ]);
}

function formatFit(report: FitReport & { limitBytes: number }): string[] {
  const { tiles, sharedBytes, limitBytes, range, basis, buffers, occupancy, tensorMemory } = report;
  const row = (name: string, text: string): string => `  ${name.padEnd(15)}${text}`;
  const evidence = describeBasis({ basis, low: range[0], high: range[1] });
  const parts = byName(buffers).map(
    ({ name, bytes, copies }) =>
      `${name} ${grouped(bytes)}${copies > 1 ? ` (${copies} stages)` : ''}`,
  );
  return [
    row('Tiles', describeTiles(tiles)),
    row('Shared memory', `${grouped(sharedBytes)} of ${grouped(limitBytes)} bytes: ${evidence}`),
    row('Buffers', parts.join(', ')),
    ...(tensorMemory ? [row('Tensor memory', `at most ${tensorMemory.high} of 512 columns`)] : []),
    ...(occupancy.blocks > 0 ? [row('Occupancy', describeOccupancy(occupancy))] : []),
  ];
}

export function formatWorkgroups(report: WorkgroupReport): string {
  const { adapter, limitBytes, limitThreads, tilings } = report;
  return plain(
    [
      `Attnscope's own kernels on ${adapter}, where a workgroup may have ${grouped(limitBytes)} bytes and ${grouped(limitThreads)} threads:`,
      ...tilings.map(
        ({ name, tile, bytes, threads, fits, isUsed }) =>
          `  ${name.padEnd(11)}${tile}×${tile} tiles ${grouped(bytes).padStart(7)} bytes ${String(threads).padStart(4)} threads  ${fits ? 'fits' : 'does not fit'}${isUsed ? ', in use' : ''}`,
      ),
    ].join('\n'),
  );
}
