import { join } from 'node:path';
import { createVSIX } from '@vscode/vsce';
import { writeFiles } from './files';

/** Packs a small extension whose `activate` has this body. */
export async function standInExtension(
  folder: string,
  id: string,
  activate: string,
  contributes: object = {},
): Promise<string> {
  const [publisher, name] = id.split('.');
  const manifest = {
    publisher,
    name,
    version: '0.0.1',
    engines: { vscode: '^1.90.0' },
    main: 'main.js',
    activationEvents: ['onStartupFinished'],
    files: ['main.js'],
    contributes,
  };
  const cwd = writeFiles(join(folder, id), {
    'package.json': JSON.stringify(manifest),
    'main.js': `const vscode = require('vscode'); exports.activate = () => { ${activate} };`,
  });
  const packagePath = join(folder, `${id}.vsix`);
  await createVSIX({
    cwd,
    packagePath,
    dependencies: false,
    allowMissingRepository: true,
    skipLicense: true,
  });
  return packagePath;
}
