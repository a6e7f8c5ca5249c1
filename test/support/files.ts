import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';

export const ROOT = resolve(import.meta.dirname, '..', '..');
export const SHADER_CACHE = join(ROOT, '.tools', 'shader-cache');

export function fromEnvironment(name: string): string {
  const value = process.env[name];
  if (!value)
    throw new Error(`${name} is not set. Run this through "npm test -- PART", which sets it.`);
  return value;
}

export function withXformers(): { PYTHONPATH: string } {
  return { PYTHONPATH: fromEnvironment('ATTNSCOPE_XFORMERS') };
}

/** The name has a space and accents, so that every test also covers such paths. */
export function scratchFolder(prefix = 'attnscope été '): { path: string; remove: () => void } {
  const path = realpathSync(mkdtempSync(join(tmpdir(), prefix)));
  return { path, remove: () => rmSync(path, { recursive: true, force: true, maxRetries: 5 }) };
}

export function writeFiles(folder: string, files: Record<string, string | Buffer>): string {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export function caseFile(path: string): string {
  return readFileSync(join(ROOT, 'test', 'cases', path), 'utf8');
}

export function listCases(): string[] {
  return readdirSync(join(ROOT, 'test', 'cases'));
}
