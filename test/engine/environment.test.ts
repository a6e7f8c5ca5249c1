import { expect, test } from 'vitest';
import { isBatchFile, layered } from '../../extension/engine/environment';

test('names that differ in case are one variable on Windows alone', () => {
  const layers: Record<string, string>[] = [
    { Path: 'system', PythonPath: 'own' },
    { PATH: 'venv' },
  ];
  expect(layered(layers, 'win32')).toEqual({ PATH: 'venv', PYTHONPATH: 'own' });
  expect(layered(layers, 'linux')).toEqual({ Path: 'system', PythonPath: 'own', PATH: 'venv' });
});

test.each([
  ['C:\\pyenv\\shims\\python.BAT', 'win32', true],
  ['C:\\tools\\launch.cmd', 'win32', true],
  ['C:\\a.cmd\\torchrun.exe', 'win32', false],
  ['/opt/launch.cmd', 'linux', false],
] as const)('%s on %s is a batch file: %s', (program, platform, expected) => {
  expect(isBatchFile(program, platform)).toBe(expected);
});
