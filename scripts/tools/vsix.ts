/** A VSIX for one platform, with only that platform's Dawn and Node. Needs a build. */
import { appendFileSync, cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createVSIX } from '@vscode/vsce';
import manifest from '../../package.json';
import { nodeFor, OWN_TARGET, type Target } from './node';
import { DAWN, licencesIn, notice, NOTICES } from './notices';
import { ROOT, run, TOOLS } from './run';

/** .vscodeignore says which of their files go in. */
const STAGED = [
  'dist',
  'docs',
  'examples',
  'media',
  'README.md',
  'CHANGELOG.md',
  'LICENSE',
  '.vscodeignore',
];

/** The Marketplace and the Extensions view load a README's images only from the web. */
const REPOSITORY =
  process.env.GITHUB_REPOSITORY && `https://github.com/${process.env.GITHUB_REPOSITORY}`;

/** Where the extension is laid out as it will be once installed. */
export function stageOf(target: Target): string {
  return join(TOOLS, `vsix-${target}`);
}

export function stageExtension(target: Target, stage = stageOf(target)): string {
  if (process.platform === 'win32' && !target.startsWith('win32'))
    throw new Error(`Windows cannot mark the Node of ${target} as a program. Build it elsewhere.`);
  rmSync(stage, { recursive: true, force: true });
  // A check that is running may be writing its bytecode.
  const filter = (path: string): boolean => !path.includes('__pycache__');
  for (const path of STAGED) cpSync(path, join(stage, path), { recursive: true, filter });
  // vsce refuses `files`, which is the npm package's list, beside a .vscodeignore.
  const shipped = { ...manifest, files: undefined, scripts: undefined, devDependencies: undefined };
  writeFileSync(join(stage, 'package.json'), JSON.stringify(shipped, null, 2));
  if (!REPOSITORY) {
    const withoutImages = readFileSync('README.md', 'utf8').replace(/^!\[.*\n/gm, '');
    writeFileSync(join(stage, 'README.md'), withoutImages);
  }

  addDawn(stage, target);
  addNode(stage, target);
  return stage;
}

function addDawn(stage: string, target: Target): void {
  const build = join('dist', target.startsWith('darwin') ? 'darwin-universal' : target);
  for (const path of ['package.json', 'index.js', 'LICENSE.md', build])
    cpSync(join(DAWN, path), join(stage, 'dist', DAWN, path), { recursive: true });
  if (existsSync(join(DAWN, build, 'dxcompiler.dll'))) {
    const text = licencesIn(join(DAWN, build));
    appendFileSync(
      join(stage, NOTICES),
      notice('DirectX Shader Compiler (dxcompiler.dll)', text) +
        notice(
          'Direct3D HLSL Compiler (d3dcompiler_47.dll)',
          'By Microsoft, as the webgpu package distributes it.',
        ),
    );
  }
}

function addNode(stage: string, target: Target): void {
  const { executable, licence } = nodeFor(target);
  const name = target.startsWith('win32') ? 'node.exe' : 'node';
  const node = join(stage, 'dist', 'runtime', name);
  cpSync(executable, node);
  const title = `Node.js ${process.versions.node} (runtime/${name})`;
  appendFileSync(join(stage, NOTICES), notice(title, readFileSync(licence, 'utf8')));
  if (target === OWN_TARGET)
    run(node, ['--input-type=module', '--eval', "await import('webgpu')"], {
      cwd: join(stage, 'dist'),
    });
}

export async function packVsix(target: Target): Promise<string> {
  const packagePath = join(ROOT, `attnscope-${target}-${manifest.version}.vsix`);
  await createVSIX({
    cwd: stageExtension(target),
    target,
    packagePath,
    dependencies: false,
    allowMissingRepository: true,
    rewriteRelativeLinks: Boolean(REPOSITORY),
    baseContentUrl: REPOSITORY && `${REPOSITORY}/blob/HEAD`,
    baseImagesUrl: REPOSITORY && `${REPOSITORY}/raw/HEAD`,
  });
  return packagePath;
}
