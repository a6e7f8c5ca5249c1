/** Describes the file changes that a check set aside. */
import { listed } from '../model/format';
import type { SetAside } from '../protocol/report';

const PATHS_NAMED = 6;

export function isWhollyProtected({ enforced, unprotected }: SetAside): boolean {
  return enforced && unprotected.length === 0;
}

/** A heading, and the lines under it. */
export function describeSetAside(setAside: SetAside): [string, ...string[]] {
  const { folder, written, writtenCount, removed, removedCount, withheld, refused } = setAside;
  const { wrapper, unprotected } = setAside;
  const lines = [
    writtenCount > 0 && `Written: ${named(written, writtenCount)}`,
    writtenCount > 0 && `What was written went to ${folder}, under its whole path.`,
    removedCount > 0 && `Not removed: ${named(removed, removedCount)}`,
    withheld.length > 0 && `Skipped: ${listed(withheld)}.`,
    ...refused
      .slice(0, PATHS_NAMED)
      .map((failure) => `Failed, perhaps since a check refuses such writes: ${failure}`),
    wrapper !== undefined &&
      `A check refuses what \`${wrapper}\` writes other than through Python or the common file commands, such as with a shell's \`> file\`.`,
    ...unprotected
      .slice(0, PATHS_NAMED)
      .map((command) => `Not protected, and may have changed real files: \`${command}\``),
    !setAside.enforced &&
      'This system cannot refuse writes, so those of other programs, and of native code that Attnscope does not know, reached the real files.',
    'To let the script do all this, use --write or the setting attnscope.write.',
  ];
  const heading = isWhollyProtected(setAside)
    ? "The script's changes were set aside, and your files are as they were"
    : "The script's changes through Python were set aside";
  return [heading, ...lines.filter((line) => line !== false)];
}

/** Lists paths, and names their common folder once. */
function named(paths: string[], count: number): string {
  const shown = paths.slice(0, PATHS_NAMED);
  const more = count > shown.length ? [`${count - shown.length} more`] : [];
  let shared = folderOf(shown[0]);
  while (!paths.every((path) => path.startsWith(shared))) shared = folderOf(shared.slice(0, -1));
  if (shared.length < 2) return listed([...shown, ...more]);
  const names = shown.map((path) => path.slice(shared.length));
  return `${listed([...names, ...more])}, in ${shared.slice(0, -1)}`;
}

function folderOf(path: string): string {
  return path.slice(0, Math.max(path.lastIndexOf('/'), path.lastIndexOf('\\')) + 1);
}
