import { expect, test } from 'vitest';
import { layered } from '../../extension/engine/script/environment';
import { refuseBatchFile } from '../../extension/engine/script/program';

test('names that differ in case are one variable on Windows alone', () => {
  const layers: Record<string, string>[] = [
    { Path: 'system', PythonPath: 'own' },
    { PATH: 'venv' },
  ];
  expect(layered(layers, 'win32')).toEqual({ PATH: 'venv', PYTHONPATH: 'own' });
  expect(layered(layers, 'linux')).toEqual({ Path: 'system', PythonPath: 'own', PATH: 'venv' });
});

test.each(['C:\\pyenv\\shims\\python.BAT', 'C:\\tools\\launch.cmd'])(
  '%s is refused on Windows alone',
  (program) => {
    expect(() => refuseBatchFile(program, 'win32')).toThrow('is a batch file');
    expect(() => refuseBatchFile(program, 'linux')).not.toThrow();
  },
);

test('a program in a folder that is named like a batch file is none', () => {
  expect(() => refuseBatchFile('C:\\a.cmd\\torchrun.exe', 'win32')).not.toThrow();
});
