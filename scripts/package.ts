/** `npm run package`: a VSIX for this platform, with its own Dawn and its own Node. */
import {
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { createVSIX } from '@vscode/vsce';
import manifest from '../package.json';
import { installOnce } from './tools/conda';
import { npm, ROOT, run, TOOLS } from './tools/run';

const target = `${process.platform}-${process.arch}`;
const stage = join(TOOLS, 'vsix');
export const vsix = join(ROOT, `attnscope-${target}-${manifest.version}.vsix`);

/** Builds from Homebrew, conda and distributions link shared libraries, and cannot be moved. */
function movableNode(): string {
  const linksShared = Object.entries(process.config.variables).some(
    ([name, value]) => name.startsWith('node_shared') && String(value) === 'true',
  );
  if (!linksShared) return realpathSync(process.execPath);
  const prefix = installOnce(`node-${process.version}`, (folder) => {
    npm([
      'install',
      '--no-save',
      '--prefix',
      folder,
      `node-${target.replace('win32', 'win').replace('darwin-arm64', 'bin-darwin-arm64')}@${process.versions.node}`,
    ]);
  });
  const [installed] = readdirSync(join(prefix, 'node_modules')).filter((name) =>
    name.startsWith('node-'),
  );
  return join(prefix, 'node_modules', installed, 'bin', basename(process.execPath));
}

function licenceOf(node: string): string {
  const folders = [
    dirname(node),
    join(dirname(node), '..'),
    join(dirname(node), '..', 'share', 'doc', 'nodejs'),
  ];
  const licence = folders.map((folder) => join(folder, 'LICENSE')).find((file) => existsSync(file));
  if (!licence)
    throw new Error(`There is no LICENSE near ${node}, and Node cannot be shipped without it.`);
  return licence;
}

await import('./build');
rmSync(stage, { recursive: true, force: true });
for (const path of ['dist', 'README.md', 'LICENSE', '.vscodeignore', 'docs', 'media', 'examples']) {
  cpSync(path, join(stage, path), { recursive: true });
}
writeFileSync(
  join(stage, 'package.json'),
  JSON.stringify({ ...manifest, scripts: undefined, devDependencies: undefined }, null, 2),
);

const dawnBuild = process.platform === 'darwin' ? 'darwin-universal' : target;
for (const path of ['package.json', 'index.js', 'LICENSE.md', `dist/${dawnBuild}`]) {
  cpSync(
    join('node_modules', 'webgpu', path),
    join(stage, 'dist', 'node_modules', 'webgpu', path),
    { recursive: true },
  );
}
const node = movableNode();
const shippedNode = join(
  stage,
  'dist',
  'runtime',
  process.platform === 'win32' ? 'node.exe' : 'node',
);
cpSync(node, shippedNode);
cpSync(licenceOf(node), join(dirname(shippedNode), 'LICENSE'));
run(shippedNode, ['--input-type=module', '--eval', "await import('webgpu')"], {
  cwd: join(stage, 'dist'),
});

// The Extensions view loads images only from the web, and there is no public repository to point at.
const readme = join(stage, 'README.md');
writeFileSync(readme, readFileSync(readme, 'utf8').replace(/^!\[.*\n/gm, ''));

await createVSIX({
  cwd: stage,
  target,
  packagePath: vsix,
  dependencies: false,
  allowMissingRepository: true,
  rewriteRelativeLinks: false,
});
