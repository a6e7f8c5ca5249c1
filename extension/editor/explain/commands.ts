/** The commands that explain an error from its text. They start no Python. */
import * as vscode from 'vscode';
import { oversizedLog, placesIn } from '../../common/explanations';
import type { ExplanationReport } from '../../protocol/explanation';
import { chooseFile } from '../dialogs';
import { type Feature, registerCommands } from '../feature';
import { gpuChoices } from '../gpus';
import { localFiles } from './local-files';
import { type Log, selectionOrFile, terminalSelection, wholeFile } from './logs';

export const explainCommands: Feature = ({ createPanel }) => {
  const panel = createPanel('explanation');
  const show = async ({ title, text }: Log): Promise<ExplanationReport> => {
    const { explainLog } = await import('../../explain/explain');
    const explanation = text === undefined ? oversizedLog() : explainLog(text);
    const { report } = explanation;
    const scripts = report.errors.flatMap(({ script }) => script ?? []);
    const files = await localFiles([...placesIn(report).map(({ file }) => file), ...scripts]);
    const actions = report.errors.flatMap(({ script }, at) => {
      const place = report.findings.find(({ error }) => error === at);
      const path = files.get(script ?? '') ?? files.get(place?.file ?? '');
      return ['check', 'watch'].map((mode) => [`${mode} ${at}`, () => run(mode, path)] as const);
    });
    panel.show({
      title,
      content: { type: 'explanation', explanation, files: [...files], gpus: await gpuChoices() },
      actions: Object.fromEntries(actions),
    });
    return report;
  };
  return registerCommands({
    explain: async (uri?: vscode.Uri) => show(await selectionOrFile(uri)),
    async explainFile(uri?: vscode.Uri) {
      const file = uri ?? (await chooseFile({ openLabel: 'Explain' }));
      return file && show(await wholeFile(file));
    },
    explainClipboard: async () =>
      show({ title: 'Clipboard', text: await vscode.env.clipboard.readText() }),
    explainTerminal: async () => show(await terminalSelection()),
  });
};

async function run(mode: string, path: string | undefined): Promise<void> {
  const options = { filters: { Python: ['py'] }, title: 'Which script gave this error?' };
  const script = path ? vscode.Uri.file(path) : await chooseFile(options);
  if (script) await vscode.commands.executeCommand(`attnscope.${mode}`, script);
}
