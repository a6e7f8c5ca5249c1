/** What goes into a VSIX. The browser tests install this platform's, and run the main job from it. */
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { listFiles, PackageManager } from '@vscode/vsce';
import { beforeAll, describe, expect, test } from 'vitest';
import { FINDING_CODES, pageOf } from '../../extension/model/finding-codes';
import { stageExtension } from '../../scripts/tools/vsix';
import { project } from '../support/cli';
import { ROOT } from '../support/files';
import manifest from '../../package.json';

const DAWN = 'dist/node_modules/webgpu/dist';
/** A program's first bytes, in each system's format. */
const [ELF, PE] = ['7f454c46', '4d5a'];

describe.each([
  ['linux-x64', ELF, [`${DAWN}/linux-x64/dawn.node`, 'dist/runtime/node']],
  [
    'win32-x64',
    PE,
    [
      ...['d3dcompiler_47.dll', 'dawn.node', 'dxcompiler.dll'].map((f) => `${DAWN}/win32-x64/${f}`),
      'dist/runtime/node.exe',
    ],
  ],
] as const)('for %s', (target, format, binaries) => {
  const cwd = project();
  let files: string[];

  beforeAll(async () => {
    stageExtension(target, cwd);
    files = await listFiles({ cwd, packageManager: PackageManager.None });
  });

  test('it has its own Dawn and Node, and no other', () => {
    expect(files.filter((file) => /(\bnode|\.exe|\.dll)$/.test(file)).sort()).toEqual(binaries);
    for (const file of binaries)
      expect(readFileSync(join(cwd, file)).toString('hex', 0, format.length / 2)).toBe(format);
  });

  test('it has the examples, the manual and every picture that it names, and no by-products', () => {
    const listed = execFileSync('git', ['ls-files', '-z', 'examples'], { cwd: ROOT });
    const needed = [
      ...String(listed).split('\0').filter(Boolean),
      ...JSON.stringify(manifest).match(/media\/[^"]+/g)!,
      ...FINDING_CODES.map(pageOf),
    ];
    expect(needed.filter((file) => !files.includes(file))).toEqual([]);
    expect(files.filter((file) => /\.(map|pyc|ts)$/.test(file))).toEqual([]);
  });

  test('its notices cover the libraries, Dawn, Node and any shader compiler', () => {
    expect(files).toContain('dist/THIRD-PARTY-NOTICES.txt');
    const notices = readFileSync(join(cwd, 'dist', 'THIRD-PARTY-NOTICES.txt'), 'utf8');
    for (const title of [/^preact \S+ \(webview\.js\)/m, /^webgpu /m, /^Node\.js \S+ \(runtime/m])
      expect(notices).toMatch(title);
    expect(notices.includes('DirectX Shader Compiler (')).toBe(target === 'win32-x64');
  });
});
