/** The commands that open a capture, a tensor file or an example. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import { chooseFolder } from '../dialogs';
import { requireTrust } from '../engines';
import { type Feature, registerCommands } from '../feature';
import { present } from '../results/present';
import type { Result } from '../results/result';
import { reveal } from '../reveal';
import { EXAMPLES } from './examples';
import { readCapture, readTensors } from './reading';
import { askReplayOptions, chooseTensorFile, type ReplayOptions } from './replay-options';

export const openCommands: Feature = (services) =>
  registerCommands({
    async openCapture(uri?: vscode.Uri) {
      requireTrust();
      const chosen = uri ?? (await chooseFolder('Open Capture'));
      if (!chosen) return undefined;
      const isManifest = basename(chosen.fsPath) === 'manifest.json';
      const folder = isManifest ? vscode.Uri.joinPath(chosen, '..') : chosen;
      const result = await readCapture(services, folder);
      return present(services.resultPanel, result, hasPictures(result));
    },
    async replay(uri?: vscode.Uri, given?: ReplayOptions) {
      requireTrust();
      const file = uri ?? (await chooseTensorFile());
      const options = file && (given ?? (await askReplayOptions()));
      const result = file && options && (await readTensors(services, file, options));
      return present(services.resultPanel, result, result?.source !== undefined);
    },
    async openExample(name?: string) {
      const title = 'Open a recorded example';
      const example =
        name === undefined
          ? await vscode.window.showQuickPick(EXAMPLES, { title })
          : EXAMPLES.find(({ view }) => view === name);
      if (!example && name === undefined) return undefined;
      if (!example) {
        const names = EXAMPLES.map(({ view }) => view).join(', ');
        throw usage(`There is no example "${String(name)}".`, `Name one of ${names}.`);
      }
      requireTrust();
      const { script, gpu = '', view } = example;
      const folder = vscode.Uri.joinPath(
        services.context.extensionUri,
        'examples',
        'recorded',
        script,
      );
      const result = await readCapture(services, folder, gpu);
      const place = result.report.findings.at(0) ?? result.report.calls.at(0);
      if (place) await reveal(result.locate(place));
      return present(services.resultPanel, result, true, { view });
    },
  });

function hasPictures({ overview: { calls, layouts, tilings, ownKernels } }: Result): boolean {
  return [calls, layouts, tilings, ownKernels].some(({ length }) => length > 0);
}
