import type { Command } from 'commander';
import { pythonOnPath } from '../engine/client';
import { formatDoctor } from '../text/report';
import {
  EXIT_STATUS,
  JSON_OPTION,
  type Options,
  printAs,
  PYTHON_OPTION,
  withEngine,
} from './shared';

export function addDoctorCommand(program: Command): void {
  program
    .command('doctor')
    .description('try the interpreter, PyTorch and the GPU replay')
    .option(...PYTHON_OPTION)
    .option(...JSON_OPTION)
    .action(async ({ json, python = pythonOnPath() }: Options) => {
      const doctor = await withEngine(json, (engine) => engine.request('doctor', { python }));
      printAs(json, doctor, formatDoctor);
      process.exitCode = doctor.checks.some(({ status }) => status === 'failed')
        ? EXIT_STATUS.unchecked
        : 0;
    });
}
