/** Finds a log's files locally, since logs often come from a machine with other paths. */
import { existsSync } from 'node:fs';
import * as vscode from 'vscode';

const NOT_SOURCE = '**/{node_modules,site-packages,.git}/**';
const MAX_CANDIDATES = 200;
/** A network path is left alone: merely looking at one contacts the host that the log names. */
const ON_THIS_DISK = /^(?:\/|[a-z]:[\\/])(?![\\/])/i;

/** Maps each logged path to a local file, where one is found. */
export async function localFiles(logged: string[]): Promise<Map<string, string>> {
  const found = await Promise.all(
    [...new Set(logged)].map(async (path) => [path, await localFile(path)] as const),
  );
  return new Map(found.flatMap(([path, local]) => (local ? [[path, local]] : [])));
}

async function localFile(logged: string): Promise<string | undefined> {
  if (ON_THIS_DISK.test(logged) && existsSync(logged)) return logged;
  // Another installation's file has other line numbers.
  if (/-packages[\\/]/.test(logged)) return undefined;
  const parts = logged.split(/[\\/]/).reverse();
  const glob = `**/${parts[0].replace(/[^\w.-]/g, '?')}`;
  const ranked = (await vscode.workspace.findFiles(glob, NOT_SOURCE, MAX_CANDIDATES))
    .map(({ path, fsPath }) => {
      const own = path.split('/').reverse();
      const differing = parts.findIndex((part, at) => part !== own[at]);
      return { fsPath, shared: differing < 0 ? parts.length : differing };
    })
    .filter(({ shared }) => shared > 0)
    .sort((a, b) => b.shared - a.shared);
  return ranked.at(0)?.shared === ranked.at(1)?.shared ? undefined : ranked[0].fsPath;
}
