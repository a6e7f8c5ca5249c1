import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import which from 'which';
import { installOnce } from './install';
import { ROOT, run, succeeds } from './run';

const MAC_CHROME = '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome';

/** ATTNSCOPE_BROWSER, else a Chromium on the machine, else Debian's or Playwright's in `.tools`. */
export function ensureBrowser(): string {
  const onPath = ['chromium', 'chromium-browser', 'google-chrome'].map((name) =>
    which.sync(name, { nothrow: true }),
  );
  const found = [
    process.env.ATTNSCOPE_BROWSER,
    ...onPath,
    MAC_CHROME,
    chromium.executablePath(),
  ].find((path) => path && existsSync(path));
  if (found) return found;
  const isDebian = succeeds('grep', ['-qx', 'ID=debian', '/etc/os-release']);
  return isDebian
    ? join(installOnce('chromium', unpackDebianChromium), 'start')
    : playwrightChromium();
}

function playwrightChromium(): string {
  const folder = installOnce('playwright', (path) => {
    const cli = join(ROOT, 'node_modules', 'playwright-core', 'cli.js');
    run(process.execPath, [cli, 'install', '--no-shell', 'chromium'], {
      env: { ...process.env, PLAYWRIGHT_BROWSERS_PATH: path },
    });
  });
  // Playwright reads its folder once, at import.
  const usual = chromium.executablePath();
  return join(folder, usual.slice(usual.search(/chromium-\d+/)));
}

/** Needs no root: apt downloads into the folder, and nothing is installed. */
function unpackDebianChromium(folder: string): void {
  const [lists, archives, root] = ['lists', 'archives', 'root'].map((name) => join(folder, name));
  for (const path of [lists, archives]) mkdirSync(join(path, 'partial'), { recursive: true });
  const settings = [
    `Dir::State::lists=${lists}`,
    `Dir::Cache=${folder}`,
    'Debug::NoLocking=1',
    'APT::Sandbox::User=root',
  ];
  const apt = (...args: string[]): void => {
    run('apt-get', ['-qq', ...settings.flatMap((setting) => ['-o', setting]), ...args]);
  };
  apt('update');
  apt(
    'install',
    '--download-only',
    '--no-install-recommends',
    '--reinstall',
    'chromium',
    'fonts-dejavu-core',
  );
  for (const name of readdirSync(archives).filter((file) => file.endsWith('.deb'))) {
    run('dpkg-deb', ['--extract', join(archives, name), root]);
  }
  writeFileSync(
    join(folder, 'fonts.conf'),
    '<fontconfig><dir prefix="relative">root/usr/share/fonts</dir><cachedir prefix="xdg">fontconfig</cachedir></fontconfig>',
  );
  const start = [
    '#!/bin/sh',
    'here=$(dirname "$0")',
    'libraries="$here/root/usr/lib/$(uname -m)-linux-gnu"',
    'export LD_LIBRARY_PATH="$libraries:$libraries/pulseaudio:$here/root/lib/$(uname -m)-linux-gnu" FONTCONFIG_FILE="$here/fonts.conf"',
    'exec "$here/root/usr/lib/chromium/chromium" "$@"',
  ];
  writeFileSync(join(folder, 'start'), `${start.join('\n')}\n`, { mode: 0o755 });
}
