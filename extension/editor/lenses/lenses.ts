import * as vscode from 'vscode';
import type { Services } from '../feature';
import { type Target, targetsIn } from '../../python/targets';
import type { Results } from '../results/results';
import type { EntryScripts } from '../run/entry-scripts';
import { commandFor, overallVerdict, verdictsIn, withIconSpace } from './verdict-lenses';

export function showLenses({ results, entryScripts }: Services): vscode.Disposable {
  return vscode.languages.registerCodeLensProvider(
    { language: 'python', scheme: 'file' },
    new Lenses(results, entryScripts),
  );
}

class Lenses implements vscode.CodeLensProvider {
  readonly onDidChangeCodeLenses: vscode.Event<void>;
  private readonly parsed = new WeakMap<
    vscode.TextDocument,
    { version: number; targets: Target[] }
  >();

  constructor(
    private readonly results: Results,
    private readonly entryScripts: EntryScripts,
  ) {
    this.onDidChangeCodeLenses = results.onDidChange;
  }

  provideCodeLenses(document: vscode.TextDocument): vscode.CodeLens[] {
    const { uri } = document;
    const targets = this.targetsOf(document);
    const script = this.entryScripts.remembered(uri) ?? uri;
    const isRunning = this.results.isRunning(script);
    const action: vscode.Command = isRunning
      ? {
          title: `$(loading~spin) ${runningTitle(this.results)}`,
          command: 'attnscope.cancel',
        }
      : {
          title: 'Check backward pass',
          tooltip: 'Run the script and check its attention calls',
          command: 'attnscope.check',
          arguments: [uri],
        };

    const verdicts = verdictsIn(uri, this.results.all);
    const result = this.results.of(script);
    const overall = result && commandFor(overallVerdict(result), result);
    const lineOf = ({ offset }: Target): number => document.positionAt(offset).line;
    const training = new Set(targets.filter(({ kind }) => kind === 'training').map(lineOf));
    const flex = new Map(
      targets
        .filter(({ isFlex }) => isFlex)
        .map((target) => [lineOf(target), tilesCommand(uri, target)]),
    );
    const byLine = new Map<number, vscode.Command[]>();
    for (const line of targets.map(lineOf)) {
      // A model file has no training lens to say that its script could not be checked.
      const showsRunVerdict = training.has(line) || (training.size === 0 && result?.report.problem);
      const commands = [
        action,
        training.has(line) && !isRunning ? watchCommand(uri) : undefined,
        flex.get(line),
        verdicts.get(line) ?? (showsRunVerdict ? overall : undefined),
      ];
      byLine.set(
        line,
        commands.filter((command) => command !== undefined),
      );
    }
    for (const [line, command] of verdicts) {
      if (!byLine.has(line) && line < document.lineCount) byLine.set(line, [command]);
    }
    return [...byLine].flatMap(([line, commands]) =>
      commands.map(
        (command) =>
          new vscode.CodeLens(new vscode.Range(line, 0, line, 0), withIconSpace(command)),
      ),
    );
  }

  private targetsOf(document: vscode.TextDocument): Target[] {
    const known = this.parsed.get(document);
    if (known?.version === document.version) return known.targets;
    const targets = targetsIn(document.getText());
    this.parsed.set(document, { version: document.version, targets });
    return targets;
  }
}

function runningTitle({ running, isWatching }: Results): string {
  if (running?.isStopping) return 'Stopping… Kill';
  return isWatching ? 'Watching… Stop' : 'Checking… Cancel';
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
