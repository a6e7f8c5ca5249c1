/** The command as npm installs it, from a repository that has nothing built or installed. */
import { execFile } from 'node:child_process';
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join, relative } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { beforeAll, describe, expect, test } from 'vitest';
import { FINDING_CODES, pageOf } from '../../extension/model/finding-codes';
import { version } from '../../package.json';
import { project, PYTHON, TEST_ENV } from '../support/cli';
import { driverInTools } from '../support/driver';
import { caseFile, ROOT } from '../support/files';

const repository = project();

async function run(program: string, args: string[], cwd: string): Promise<string> {
  return (await promisify(execFile)(program, args, { cwd })).stdout;
}

beforeAll(async () => {
  // The working tree and not its last commit, so that a change is tested before it is committed.
  const listed = await run(
    'git',
    ['ls-files', '-z', '--cached', '--others', '--exclude-standard'],
    ROOT,
  );
  for (const file of listed.split('\0').filter((file) => file && existsSync(join(ROOT, file))))
    cpSync(join(ROOT, file), join(repository, file));
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com'];
  for (const command of [['init'], ['add', '.'], ['commit', '--no-gpg-sign', '--message=All']])
    await run('git', [...author, ...command], repository);
});

async function tarball(): Promise<string> {
  const clone = project();
  await run('git', ['clone', repository, clone], ROOT);
  symlinkSync(join(ROOT, 'node_modules'), join(clone, 'node_modules'));
  await run('npm', ['pack'], clone);
  return join(clone, `attnscope-${version}.tgz`);
}

const SOURCES = [
  ['the tarball', tarball],
  ['a git URL', async () => `git+${pathToFileURL(repository).href}`],
] as const;

describe.each(process.env.ATTNSCOPE_ALL ? SOURCES : SOURCES.slice(0, 1))(
  'installed from %s',
  (_, source) => {
    const cwd = project({ 'package.json': '{}', 'train.py': caseFile('chat-left-padding/bug.py') });
    const installed = join(cwd, 'node_modules', 'attnscope');

    beforeAll(async () => {
      await run('npm', ['install', '--prefer-offline', '--no-audit', await source()], cwd);
    });

    test('it finds a fault on Dawn, links to a page that it has, and writes HTML', async () => {
      const env = { ...process.env, ...TEST_ENV, ...driverInTools() };
      const { code, stdout } = await promisify(execFile)(
        join(cwd, 'node_modules', '.bin', 'attnscope'),
        ['check', '--python', PYTHON, '--out', 'capture', '--html', 'report.html', 'train.py'],
        { cwd, env },
      ).catch((failure) => failure);
      expect([code, stdout]).toEqual([
        1,
        expect.stringMatching(/train\.py:24: error \[masked-row\][^]*Engine: Dawn on /),
      ]);
      expect(readFileSync(/More: (.*)/.exec(stdout)![1], 'utf8')).toContain('masked-row');
      const page = readFileSync(join(cwd, 'report.html'), 'utf8');
      for (const name of ['webview.js', 'webview.css'])
        expect(page).toContain(readFileSync(join(installed, 'dist', name), 'utf8').slice(0, 500));
    });

    test('it holds the command, the manual and the licences, and nothing else', () => {
      const files = readdirSync(installed, { recursive: true, withFileTypes: true })
        .filter((entry) => entry.isFile())
        .map(({ parentPath, name }) => relative(installed, join(parentPath, name)))
        .filter((file) => !file.includes('__pycache__'));
      const wanted =
        /^(package\.json|(README|CHANGELOG)\.md|LICENSE|docs\/.*\.md|dist\/[\w-]+\.(js|css|txt)|dist\/probe\/.*)$/;
      expect(files.filter((file) => !wanted.test(file))).toEqual([]);
      expect(files).toEqual(expect.arrayContaining(FINDING_CODES.map(pageOf)));
      const notices = readFileSync(join(installed, 'dist', 'THIRD-PARTY-NOTICES.txt'), 'utf8');
      expect(notices).toMatch(/^commander \S+ \(cli\.js\)\n\n.*MIT[^]*The Dawn & Tint Authors/m);
      expect(notices).not.toMatch(/^(vitest|esbuild) /m);
    });
  },
);
