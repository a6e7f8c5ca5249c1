/** The Python source as a run saw it, and how it differs now. Undoing an edit undoes its effect. */
import * as vscode from 'vscode';
import { cellIn, isPrompt } from '../../model/cells';
import type { LoadedSource } from '../../protocol/engine-messages';
import type { Place } from '../../protocol/report';
import { isEntryScript, outlineOf } from '../../python/outline';
import { TrackedCells } from '../notebooks/tracked-cells';
import { type DiskFile, normalised, readSource } from './disk-file';
import { lineMap, type MovedLine } from '../../fixes/line-map';

interface SourceFile {
  then: string;
  now: string;
  /** The report names it, or the run loaded it. */
  isNamed?: boolean;
  isEntryScript?: boolean;
  onDisk?: DiskFile;
  /** The digests of what the run loaded, for as long as no text with that digest has been seen. */
  unseen?: Set<string>;
  map?: ReturnType<typeof lineMap>;
}

/** By path, the text of each file that a report names, as the run saw it. */
export interface SavedBaseline {
  hasRunHere: boolean;
  texts: [string, string][];
  cells?: [string, string][];
}

export class Baseline {
  readonly cells = new TrackedCells();
  private readonly files = new Map<string, SourceFile>();

  /**
   * If the script ran here, any edited module may affect it. For an opened capture, only named
   * files do.
   */
  constructor(private readonly hasRunHere: boolean) {
    for (const document of vscode.workspace.textDocuments) this.note(document);
  }

  static from({ hasRunHere, texts, cells = [] }: SavedBaseline): Baseline {
    const baseline = new Baseline(hasRunHere);
    for (const [path, then] of texts)
      baseline.files.set(path, { then, now: baseline.files.get(path)?.now ?? then });
    for (const [name, then] of cells) baseline.cells.name(name, then);
    return baseline;
  }

  saved(paths: string[]): SavedBaseline {
    const wanted = new Set(paths.map(keyOf));
    const files = [...this.files].filter(([path]) => wanted.has(path));
    return {
      hasRunHere: this.hasRunHere,
      texts: files.map(([path, { then }]) => [path, then]),
      cells: this.cells.saved(),
    };
  }

  get isEdited(): boolean {
    return (
      this.cells.isEdited ||
      [...this.files.values()].some(
        (file) => (file.now !== file.then || file.unseen) && this.affectsRun(file),
      )
    );
  }

  /** Records a document's text. Returns whether the change affects the run. */
  note(document: vscode.TextDocument): boolean {
    if (document.languageId !== 'python' || document.uri.scheme !== 'file') return false;
    const now = normalised(document.getText());
    const file = this.files.get(document.uri.fsPath);
    if (!file) this.files.set(document.uri.fsPath, { then: now, now });
    if (!file || file.now === now) return false;
    Object.assign(file, { now, map: undefined });
    return this.affectsRun(file);
  }

  /**
   * Tracks the files that a result depends on: those in its report, and those that its run loaded.
   */
  async name(paths: string[], loaded: LoadedSource[]): Promise<void> {
    for (const path of paths.filter(cellIn)) this.cells.name(path);
    const digests = new Map(paths.map((path) => [keyOf(path), new Set<string>()]));
    for (const { file, sha256 } of loaded)
      digests.set(keyOf(file), (digests.get(keyOf(file)) ?? new Set<string>()).add(sha256));
    for (const [path, asLoaded] of digests) {
      if (!path.endsWith('.py') && !this.files.has(path)) continue;
      const onDisk = await readSource(path);
      // Another machine's capture names files that were never here.
      const isDeleted = this.hasRunHere && asLoaded.size > 0;
      if (!onDisk && !isDeleted && !this.files.has(path)) continue;
      const text = onDisk?.text ?? '';
      const file = this.files.get(path) ?? { then: text, now: text };
      this.files.set(path, file);
      file.isNamed = true;
      if (asLoaded.size > 0) file.unseen = asLoaded;
      noteDisk(path, file, onDisk);
    }
  }

  /** Returns whether any of them has changed on the disk. */
  async readDisk(): Promise<boolean> {
    let hasChanged = false;
    for (const [path, file] of [...this.files].filter(([, { isNamed }]) => isNamed)) {
      const onDisk = await readSource(path, file.onDisk);
      if (onDisk === file.onDisk) continue;
      noteDisk(path, file, onDisk);
      hasChanged = true;
    }
    return hasChanged;
  }

  moved({ file: path, line }: Place): MovedLine {
    if (cellIn(path)) return this.cells.moved(path, line);
    if (isPrompt(path)) return { line, isEdited: true };
    const file = this.files.get(keyOf(path));
    if (!file || file.now === file.then) return { line, isEdited: false };
    return (file.map ??= lineMap(file.then, file.now))(line);
  }

  private affectsRun(file: SourceFile): boolean {
    if (file.isNamed) return true;
    return this.hasRunHere && !(file.isEntryScript ??= isEntryScript(outlineOf(file.then)));
  }
}

function noteDisk(path: string, file: SourceFile, onDisk: DiskFile | undefined): void {
  const open = vscode.workspace.textDocuments.find(({ uri }) => uri.fsPath === path);
  // The editor may read a file in another encoding, and that is no edit.
  const isUndecodable = onDisk?.text.includes('\ufffd') ?? false;
  const saved = open && isUndecodable ? normalised(open.getText()) : (onDisk?.text ?? '');
  if (onDisk && file.unseen?.size === 1 && file.unseen.has(onDisk.sha256))
    Object.assign(file, { then: saved, unseen: undefined });
  Object.assign(file, { onDisk, map: undefined });
  if (!open?.isDirty) file.now = saved;
}

/** As the editor spells it, with a drive letter in lower case. */
function keyOf(path: string): string {
  return vscode.Uri.file(path).fsPath;
}
