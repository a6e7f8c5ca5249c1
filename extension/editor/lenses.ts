import * as vscode from 'vscode';
import { counted, formatError } from '../model/format';
import type { Finding, Place } from '../protocol/report';
import { describeClean, describeFix, isWhollyClean } from '../protocol/summary';
import type { EntryScripts } from './entry-scripts';
import type { Services } from './feature';
import { plainText } from './plain-text';
import { outlineOf, type Target } from './python/outline';
import { locate, type Result, type Results } from './results';

export function showLenses({ results, entryScripts }: Services): vscode.Disposable {
  return vscode.languages.registerCodeLensProvider(
    { language: 'python', scheme: 'file' },
    new Lenses(results, entryScripts),
  );
}

class Lenses implements vscode.CodeLensProvider {
  readonly onDidChangeCodeLenses: vscode.Event<void>;

  constructor(
    private readonly results: Results,
    private readonly entryScripts: EntryScripts,
  ) {
    this.onDidChangeCodeLenses = results.onDidChange;
  }

  provideCodeLenses(document: vscode.TextDocument): vscode.CodeLens[] {
    const { uri } = document;
    const { targets } = outlineOf(document.getText());
    const script = this.entryScripts.remembered(uri) ?? uri;
    const isRunning = this.results.running?.toString() === script.toString();
    const action: vscode.Command = isRunning
      ? {
          title: `$(loading~spin) ${this.results.isWatching ? 'Watching… Stop' : 'Checking… Cancel'}`,
          command: 'attnscope.cancel',
        }
      : {
          title: 'Check backward pass',
          tooltip: 'Run the script and check its attention calls',
          command: 'attnscope.check',
          arguments: [uri],
        };

    const verdicts = this.verdictsIn(uri);
    const result = this.results.of(script);
    const byLine = new Map<number, vscode.Command[]>();
    const lineOf = ({ offset }: Target): number => document.positionAt(offset).line;
    const training = new Set(targets.filter(({ kind }) => kind === 'training').map(lineOf));
    for (const line of targets.map(lineOf)) {
      // A model file has no training lens to say that its script could not be checked.
      const speaksForRun = training.has(line) || (training.size === 0 && result?.report.problem);
      const overall = result && speaksForRun ? [dated(overallVerdict(result), result)] : [];
      const flex = targets.find((target) => target.isFlex && lineOf(target) === line);
      const tiles = flex ? [tilesCommand(uri, flex)] : [];
      const watch = training.has(line) && !isRunning ? [watchCommand(uri)] : [];
      byLine.set(line, [action, ...watch, ...tiles, ...(verdicts.get(line) ?? overall)]);
    }
    for (const [line, commands] of verdicts) {
      if (!byLine.has(line) && line < document.lineCount) byLine.set(line, commands);
    }
    return [...byLine].flatMap(([line, commands]) =>
      commands.map((command) => {
        // A lens drops an ordinary space after an icon.
        const title = command.title.replace(/^(\$\(\S+\)) /, '$1\u00a0');
        return new vscode.CodeLens(new vscode.Range(line, 0, line, 0), { ...command, title });
      }),
    );
  }

  /** By line, from the newest result that says anything of it. */
  private verdictsIn(uri: vscode.Uri): Map<number, vscode.Command[]> {
    const verdicts = new Map<number, vscode.Command[]>();
    for (const result of this.results.all.filter(({ isStale }) => !isStale)) {
      const add = (place: Place, title: string, tooltip?: string): void => {
        const location = locate(place, result);
        const { line } = location.range.start;
        if (!place.file || location.uri.toString() !== uri.toString() || verdicts.has(line)) return;
        verdicts.set(line, [heatmapCommand(title, result, tooltip)]);
      };
      const { findings, calls, coverage, verdict } = result.report;
      for (const finding of findings)
        add(finding, `${iconOf(finding)} ${plainText(finding.title)}`, finding.message);
      if (verdict !== 'clean') continue;
      for (const call of calls) {
        const sites = calls
          .filter(({ file, line }) => file === call.file && line === call.line)
          .map(({ site }) => coverage.sites[site]);
        const error = Math.max(...sites.map(({ largestError = 0 }) => largestError));
        const count = sites.reduce((sum, { callsCompared }) => sum + callsCompared, 0);
        const skipped = [...new Set(sites.flatMap((site) => site.skipped))].join('\n');
        if (sites.every(({ compared }) => compared === 'gradients')) {
          add(
            call,
            `$(pass) Within ${formatError(error)} of the replay in ${counted(count, 'call')}`,
            skipped,
          );
        } else {
          add(call, `$(info) Gradients not compared: ${skipped.split(/[;\n]/)[0]}`, skipped);
        }
      }
    }
    return verdicts;
  }
}

function watchCommand(uri: vscode.Uri): vscode.Command {
  return {
    title: 'Watch until it fails',
    tooltip: 'Run the whole training, cheaply, with a live chart of its attention',
    command: 'attnscope.watch',
    arguments: [uri],
  };
}

function tilesCommand(uri: vscode.Uri, { offset }: Target): vscode.Command {
  return {
    title: 'Tiles and shared memory',
    tooltip: 'See whether its kernels fit a GPU, without running anything',
    command: 'attnscope.showTiles',
    arguments: [uri, { offset }],
  };
}

function overallVerdict(result: Result): vscode.Command {
  const { findings, problem } = result.report;
  const first = findings.at(0);
  if (first) {
    const more = findings.length > 1 ? ` (and ${findings.length - 1} more)` : '';
    return heatmapCommand(
      `${iconOf(first)} ${plainText(first.title)}${more}`,
      result,
      `${first.message}\n\n${describeFix(first)}`,
    );
  }
  if (!problem)
    return heatmapCommand(
      `$(${isWhollyClean(result.report) ? 'pass' : 'info'}) ${describeClean(result.report)}`,
      result,
    );
  return {
    title: `$(warning) Could not check: ${plainText(problem.message)}`,
    tooltip: problem.nextStep,
    command: 'attnscope.showOutput',
  };
}

function iconOf({ severity }: Finding): string {
  return `$(${severity === 'note' ? 'info' : severity})`;
}

function dated(command: vscode.Command, { isStale }: Result): vscode.Command {
  if (!isStale) return command;
  return { ...command, title: command.title.replace(/^\S+\s/, '$(history) Before your edit: ') };
}

function heatmapCommand(title: string, { subject }: Result, tooltip?: string): vscode.Command {
  return { title, tooltip, command: 'attnscope.showHeatmap', arguments: [subject] };
}
