import type { Command } from 'commander';
import { tilesReport } from '../text/tiles/report';
import { formatTiles, formatWorkgroups } from '../text/tiles/terminal';
import { EXIT_STATUS, JSON_OPTION, printAs, withEngine } from './shared';
import { questionFrom, type TileOptions, withTileOptions } from './tile-options';

export function addTilesCommand(program: Command): void {
  withTileOptions(program.command('tiles'))
    .description('say whether a kernel fits a GPU, and which tiles do; needs no Python and no GPU')
    .option(...JSON_OPTION)
    .action(async (options: TileOptions) => {
      const { kernel, json } = options;
      if (kernel === 'attnscope') {
        const own = await withEngine(json, (engine) => engine.request('workgroups', {}));
        printAs(json, { version: 1, ...own }, formatWorkgroups);
        return;
      }
      const report = tilesReport(await questionFrom(kernel, options));
      printAs(json, report, formatTiles);
      const isFaulty = report.findings.some(({ severity }) => severity !== 'note');
      process.exitCode = EXIT_STATUS[report.problem ? 'unchecked' : isFaulty ? 'faulty' : 'clean'];
    });
}
