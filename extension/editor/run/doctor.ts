import * as vscode from 'vscode';
import { formatDoctor } from '../../text/report';
import { type Feature, registerCommands } from '../feature';
import { findInterpreter } from './interpreter';

export const doctorCommand: Feature = ({ engines, output }) =>
  registerCommands({
    async doctor() {
      const engine = engines.create();
      const python = await findInterpreter(vscode.window.activeTextEditor?.document.uri);
      const options = {
        location: vscode.ProgressLocation.Window,
        title: 'Attnscope: checking the set-up',
      };
      const doctor = await vscode.window.withProgress(options, () =>
        engine.request('doctor', { python }).finally(() => engine.stop()),
      );
      output.append(`\n${formatDoctor(doctor)}`);
      output.show(true);
      return doctor;
    },
  });
