/** The licences of other people's code, from what esbuild really put in each bundle. */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { BuildResult } from 'esbuild';

export const NOTICES = join('dist', 'THIRD-PARTY-NOTICES.txt');
export const DAWN = join('node_modules', 'webgpu');

const PACKAGE_FOLDER = /^.*node_modules\/(@[^/]+\/)?[^/]+/;
const LICENCE_FILE = /licen[cs]e|copying|notice/i;

interface Manifest {
  name: string;
  version: string;
  license?: string;
  author?: string | { name: string };
}

export function writeNotices(bundles: BuildResult[]): void {
  const filesByPackage = new Map([[DAWN, new Set(['Dawn, which the engine loads'])]]);
  const outputs = bundles.flatMap(({ metafile }) => Object.entries(metafile?.outputs ?? {}));
  for (const [file, { inputs }] of outputs) {
    for (const [input, { bytesInOutput }] of Object.entries(inputs)) {
      const folder = PACKAGE_FOLDER.exec(input)?.[0];
      if (folder && bytesInOutput > 0)
        filesByPackage.set(folder, (filesByPackage.get(folder) ?? new Set()).add(basename(file)));
    }
  }
  const notices = [...filesByPackage].map(([folder, files]) => {
    const manifest = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')) as Manifest;
    const title = `${manifest.name} ${manifest.version} (${[...files].sort().join(', ')})`;
    return notice(title, licencesIn(folder) || declaredLicence(manifest));
  });
  const heading = 'Attnscope includes this software, each under its own licence.\n';
  writeFileSync(NOTICES, heading + notices.sort().join(''));
}

export function notice(title: string, text: string): string {
  return `\n${'='.repeat(80)}\n${title}\n\n${text.trim()}\n`;
}

/** Empty where the folder has none. */
export function licencesIn(folder: string): string {
  return readdirSync(folder, { withFileTypes: true })
    .filter((entry) => entry.isFile() && LICENCE_FILE.test(entry.name))
    .map(({ name }) => readFileSync(join(folder, name), 'utf8'))
    .join('\n\n');
}

/** For a package with no licence file. The terms of MIT's are the same as in Attnscope's own. */
function declaredLicence({ name, license, author }: Manifest): string {
  if (license !== 'MIT' || !author)
    throw new Error(`${name} has no licence file, and cannot be shipped without its terms.`);
  const holder = typeof author === 'string' ? author : author.name;
  return readFileSync('LICENSE', 'utf8').replace(/^Copyright .*/m, () => `Copyright (c) ${holder}`);
}
