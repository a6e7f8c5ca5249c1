import { dirname } from 'node:path';
import type { Command } from 'commander';
import { tilesReport } from '../text/tile-report';
import { formatTiles, formatWorkgroups } from '../text/tiles';
import { asJson, DIST, EXIT_STATUS, JSON_OPTION, withEngine } from './shared';
import { questionFrom, type TileOptions, withTileOptions } from './tile-options';

export function addTilesCommand(program: Command): void {
  withTileOptions(program.command('tiles'))
    .description('say whether a kernel fits a GPU, and which tiles do; needs no Python and no GPU')
    .option(...JSON_OPTION)
    .action(async (options: TileOptions) => {
      const { kernel, json } = options;
      if (kernel === 'attnscope') {
        const own = await withEngine(json, (engine) => engine.request('workgroups', {}));
        process.stdout.write(json ? asJson({ version: 1, ...own }) : formatWorkgroups(own));
        return;
      }
      const report = tilesReport(await questionFrom(kernel, options));
      process.stdout.write(json ? asJson(report) : formatTiles(report, dirname(DIST)));
      const isFaulty = report.findings.some(({ severity }) => severity !== 'note');
      process.exitCode = EXIT_STATUS[report.problem ? 'unchecked' : isFaulty ? 'faulty' : 'clean'];
    });
}
