/** Fills in the editor's `${...}` variables, as it does in launch.json. */
import { homedir } from 'node:os';
import type { PlatformPath } from 'node:path';
import { usage } from '../../common/problems';

export interface LaunchVariables {
  script: string;
  workspace: string;
  platform: NodeJS.Platform;
  path: PlatformPath;
}

export function withHome(path: string): string {
  return path.replace(/^~(?=$|[\\/])/, homedir);
}

/** Only the editor can fill these in, by running a command or asking. */
export function isAsked(text: string): boolean {
  return /\$\{(command|input|config):/.test(text);
}

export function expanded(text: string, { script, workspace, path }: LaunchVariables): string {
  const known = new Map(
    Object.entries({
      workspaceFolder: workspace,
      workspaceRoot: workspace,
      workspaceFolderBasename: path.basename(workspace),
      file: script,
      fileDirname: path.dirname(script),
      fileBasename: path.basename(script),
      fileBasenameNoExtension: path.basename(script, path.extname(script)),
      relativeFile: path.relative(workspace, script),
      relativeFileDirname: path.relative(workspace, path.dirname(script)),
      userHome: homedir(),
      pathSeparator: path.sep,
      '/': path.sep,
    }),
  );
  return text.replace(/\$\{([^}]*)\}/g, (whole, name: string) => {
    if (isAsked(whole))
      throw usage(`Attnscope cannot fill in ${whole}.`, 'Write the value, or set attnscope.args.');
    // Hydra's overrides use the same braces, so an unknown one stays as it is.
    return name.startsWith('env:')
      ? (process.env[name.slice(4)] ?? '')
      : (known.get(name) ?? whole);
  });
}
