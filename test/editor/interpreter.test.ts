/** Microsoft's extensions are stand-ins here, which tsc holds to their published types in the source. */
import { beforeEach, expect, test, vi } from 'vitest';
import { findInterpreter } from '../../extension/editor/run/interpreter';

const host = vi.hoisted(() => ({ settings: {} as Record<string, unknown>, installed: [''] }));

vi.mock('vscode', () => ({
  workspace: {
    getConfiguration: (section: string) => ({
      get: (name: string, otherwise: unknown) => host.settings[`${section}.${name}`] ?? otherwise,
    }),
  },
  extensions: { getExtension: (id: string) => host.installed.includes(id) || undefined },
}));
vi.mock('@vscode/python-environments', () => ({
  EXTENSION_ID: 'environments',
  PythonEnvironments: {
    api: () => ({ getEnvironment: () => ({ execInfo: { run: { executable: '/environments' } } }) }),
  },
}));
vi.mock('@vscode/python-extension', () => ({
  PVSC_EXTENSION_ID: 'python',
  PythonExtension: {
    api: () => ({
      environments: {
        getActiveEnvironmentPath: () => 'id',
        resolveEnvironment: () => ({ executable: { uri: { fsPath: '/selected' } } }),
      },
    }),
  },
}));

beforeEach(() => void (host.installed = ['python', 'environments']));

test.each([
  [{}, '/selected'],
  [{ 'python.useEnvironmentsExtension': true }, '/environments'],
  [{ 'python.useEnvironmentsExtension': true, 'attnscope.pythonPath': ' "/set" ' }, '/set'],
])('with %j it is %s', async (settings, python) => {
  host.settings = settings;
  expect(await findInterpreter(undefined)).toBe(python);
});
