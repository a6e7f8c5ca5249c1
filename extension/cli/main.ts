/** The `attnscope` command. */
import { Command, CommanderError } from 'commander';
import { version } from '../../package.json';
import { CheckProblem, uncheckedReport } from '../common/problems';
import { addBackendsCommand } from './backends';
import { addCompareCommand } from './compare';
import { addDoctorCommand } from './doctor';
import { addExplainCommand } from './explain';
import { addReplayCommand } from './replay';
import { addReportCommand } from './report';
import { addReproduceCommand } from './reproduce';
import { addRunCommand } from './run';
import { EXIT_STATUS, print } from './shared';
import { addTestCommand } from './test';
import { addTilesCommand } from './tiles';

const program = new Command('attnscope')
  .description("Finds out why attention's backward pass goes NaN or is silently wrong.")
  .version(version)
  .enablePositionalOptions()
  .exitOverride()
  .addHelpText('after', '\nExit status: 0 no fault found, 1 a fault found, 2 could not check.');

addRunCommand(program, 'check');
addRunCommand(program, 'watch');
addTestCommand(program);
addExplainCommand(program);
addReportCommand(program);
addCompareCommand(program);
addReproduceCommand(program);
addReplayCommand(program);
addBackendsCommand(program);
addTilesCommand(program);
addDoctorCommand(program);

try {
  await program.parseAsync();
} catch (error) {
  const json = process.argv.includes('--json');
  if (error instanceof CheckProblem) {
    print(uncheckedReport(error.problem), json);
  } else if (!(error instanceof CommanderError)) {
    // Node's own status for an uncaught error is 1, which here means "a fault was found".
    console.error(error);
    process.exitCode = EXIT_STATUS.unchecked;
  } else if (error.exitCode !== 0) {
    const problem = {
      code: 'usage',
      message: error.message,
      nextStep: 'See attnscope --help.',
    } as const;
    if (json) print(uncheckedReport(problem), json);
    process.exitCode = EXIT_STATUS.unchecked;
  }
}
