/** The Python source as a run saw it, and how it differs now. Undoing an edit undoes its effect. */
import { readFile, stat } from 'node:fs/promises';
import * as vscode from 'vscode';
import type { Place } from '../protocol/report';
import { lineMap, type MovedLine } from './line-map';
import { isEntryScript, outlineOf } from './python/outline';

const LARGEST_SOURCE = 2 ** 22;

interface SourceFile {
  then: string;
  now: string;
  isNamed?: boolean;
  isEntryScript?: boolean;
  map?: ReturnType<typeof lineMap> | undefined;
}

export class Baseline {
  private readonly files = new Map<string, SourceFile>();

  /** Any module may have been imported by a script that ran here, but not by a capture's. */
  constructor(private readonly hasRunHere: boolean) {
    for (const document of vscode.workspace.textDocuments) this.note(document);
  }

  get isEdited(): boolean {
    return [...this.files.values()].some((file) => file.now !== file.then && this.bearsOnRun(file));
  }

  /** Returns whether that has moved or dated anything. */
  note(document: vscode.TextDocument): boolean {
    if (document.languageId !== 'python' || document.uri.scheme !== 'file') return false;
    const now = normalised(document.getText());
    const file = this.files.get(document.uri.fsPath);
    if (!file) this.files.set(document.uri.fsPath, { then: now, now });
    if (!file || file.now === now) return false;
    Object.assign(file, { now, map: undefined });
    return this.bearsOnRun(file);
  }

  /** The files that a report names. Those that are not open may yet change on the disk. */
  async name(paths: string[]): Promise<void> {
    for (const path of new Set(paths.map(keyOf))) {
      if (!path.endsWith('.py') && !this.files.has(path)) continue;
      const file = this.files.get(path) ?? (await read(path));
      if (file) this.files.set(path, Object.assign(file, { isNamed: true }));
    }
  }

  moved({ file: path, line }: Place): MovedLine {
    const file = this.files.get(keyOf(path));
    if (!file || file.now === file.then) return { line, isEdited: false };
    return (file.map ??= lineMap(file.then, file.now))(line);
  }

  private bearsOnRun(file: SourceFile): boolean {
    if (file.isNamed) return true;
    return this.hasRunHere && !(file.isEntryScript ??= isEntryScript(outlineOf(file.then)));
  }
}

/** As the editor spells it, with a drive letter in lower case. */
function keyOf(path: string): string {
  return vscode.Uri.file(path).fsPath;
}

/** The editor mends mixed line endings when it opens a file. */
function normalised(text: string): string {
  return text.replaceAll('\r\n', '\n');
}

/** A capture may name anything. */
async function read(path: string): Promise<SourceFile | undefined> {
  try {
    const found = await stat(path);
    if (!found.isFile() || found.size > LARGEST_SOURCE) return undefined;
    const then = normalised(new TextDecoder().decode(await readFile(path)));
    return { then, now: then };
  } catch {
    return undefined;
  }
}
