import { mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { afterAll, afterEach, expect, test, vi } from 'vitest';
import { chooseRuntime } from '../../extension/engine/runtime';
import { createCaptureFolder } from '../../extension/engine/store/folders';
import { CAPTURES_KEPT } from '../../extension/engine/store/pruning';
import { scratchFolder } from '../support/files';

const scratch = scratchFolder();
afterAll(scratch.remove);
afterEach(() => vi.unstubAllEnvs());

test('the runtime is the setting, the host, the shipped Node, PATH, and only then Electron', () => {
  const [withNode, empty] = [join(scratch.path, 'dist'), join(scratch.path, 'empty')];
  mkdirSync(join(withNode, 'runtime'), { recursive: true });
  symlinkSync(process.execPath, join(withNode, 'runtime', basename(process.execPath)));
  const desktop = { execPath: '/editor', isElectron: true, dist: withNode };
  vi.stubEnv('PATH', join(withNode, 'runtime'));
  expect(chooseRuntime({ ...desktop, isElectron: false, setting: process.execPath }).source).toBe(
    'setting',
  );
  expect(chooseRuntime({ ...desktop, isElectron: false }).source).toBe('host');
  expect(chooseRuntime(desktop).source).toBe('shipped');
  expect(chooseRuntime({ ...desktop, dist: empty }).source).toBe('PATH');
  vi.stubEnv('PATH', empty);
  expect(chooseRuntime({ ...desktop, dist: empty })).toEqual({
    source: 'electron',
    executable: '/editor',
  });
  expect(() => chooseRuntime({ ...desktop, setting: '/no/node' })).toThrow('/no/node does not run');
});

test('the store keeps its newest captures, and whatever the user put there', () => {
  const store = join(scratch.path, 'store');
  mkdirSync(join(store, '0 saved by me'), { recursive: true });
  vi.useFakeTimers();
  const made = Array.from({ length: CAPTURES_KEPT + 3 }, () => {
    vi.advanceTimersByTime(1000);
    return basename(createCaptureFolder({ store }));
  });
  vi.useRealTimers();
  expect(readdirSync(store).sort()).toEqual(['0 saved by me', ...made.slice(3)]);
});
