/** The Runs view in the activity bar. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import { counted } from '../../model/format';
import type { Services } from '../feature';
import { plainText } from '../plain-text';
import type { Results } from './results';
import { runNode, type TreeNode } from './tree-nodes';

/** A row's menu passes its element to a command, so a run's element is the Uri that commands take. */
type Element = vscode.Uri | TreeNode;

const REFRESH_MS = 150;

export function showRunsTree({ results }: Services): vscode.Disposable {
  const changed = new vscode.EventEmitter<undefined>();
  const rows = new WeakMap<Element, { node: TreeNode; id: string }>();
  const view = vscode.window.createTreeView<Element>('attnscope.runs', {
    treeDataProvider: {
      onDidChangeTreeData: changed.event,
      getChildren(parent) {
        const above = parent && rows.get(parent);
        return (above ? (above.node.children?.() ?? []) : rootsOf(results)).map((node) => {
          const element = node.uri ? vscode.Uri.from(node.uri) : node;
          rows.set(element, { node, id: `${above?.id ?? ''}/${node.key}` });
          return element;
        });
      },
      getTreeItem(element) {
        const { node, id } = rows.get(element) ?? {};
        const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
        const open = node?.isExpanded ? Expanded : Collapsed;
        return Object.assign(new vscode.TreeItem('', node?.children ? open : None), node?.item, {
          id,
        });
      },
    },
  });
  let due: NodeJS.Timeout | undefined;
  const subscription = results.onDidChange(() => {
    const value = results.all
      .flatMap(({ report }) => report.findings)
      .filter(({ severity }) => severity !== 'note').length;
    view.badge = { value, tooltip: counted(value, 'finding') };
    // Typing changes the results at every key.
    due ??= setTimeout(() => {
      due = undefined;
      changed.fire(undefined);
    }, REFRESH_MS);
  });
  return vscode.Disposable.from(view, changed, subscription);
}

function rootsOf({ all, earlier, running, isWatching }: Results): TreeNode[] {
  const roots = all.map((result, at): TreeNode => ({
    ...runNode(result, true),
    isExpanded: at === 0 || !result.isRestored,
  }));
  if (running) {
    const item = {
      label: plainText(basename(running.subject.fsPath)),
      description: isWatching ? 'watching…' : 'checking…',
      iconPath: new vscode.ThemeIcon('loading~spin'),
      contextValue: 'running',
    };
    roots.unshift({ key: 'running', item });
  }
  if (earlier.length > 0) {
    const children = (): TreeNode[] => earlier.map((result) => runNode(result, false));
    roots.push({ key: 'earlier', item: { label: 'Earlier runs' }, children });
  }
  return roots;
}
