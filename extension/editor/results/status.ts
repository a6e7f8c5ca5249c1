import * as vscode from 'vscode';
import { describeEngine } from '../../text/summary';
import type { Services } from '../feature';
import { plainText } from '../plain-text';

const RUNTIMES = {
  setting: 'the Node in attnscope.nodePath',
  host: "the editor's own Node",
  shipped: 'the Node shipped with the extension',
  PATH: 'the Node on PATH',
  electron: 'Electron',
};

/** Says what did the latest replay and on which adapter, and why if that was not Dawn. */
export function showEngineInStatusBar({ results, engines }: Services): vscode.Disposable {
  const item = vscode.window.createStatusBarItem('engine', vscode.StatusBarAlignment.Left);
  item.name = 'Attnscope Engine';
  item.command = 'attnscope.doctor';
  const subscription = results.onDidChange(() => {
    const engine = results.all
      .map(({ report }) => report.engine)
      .find(({ kind }) => kind !== 'none');
    if (!engine || !engines.runtime) {
      item.hide();
      return;
    }
    item.text =
      engine.kind === 'dawn'
        ? `Attnscope: Dawn on ${plainText(engine.adapter.replace(/\s*[(:,].*/, ''))}`
        : '$(warning) Attnscope: CPU reference';
    item.tooltip = `Replayed by ${describeEngine(engine)}, in ${RUNTIMES[engines.runtime.source]}.`;
    item.show();
  });
  return vscode.Disposable.from(item, subscription);
}
