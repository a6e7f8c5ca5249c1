import { ensurePython, withPythonTools } from './tools/python';
import { announce, npm, run } from './tools/run';

const python = ensurePython();
const env = withPythonTools(python);

announce('Prettier, ESLint and tsc');
for (const command of [
  ['prettier', '--check', '--log-level', 'warn', '.'],
  ['eslint', '--max-warnings', '0', '.'],
  ['tsc'],
]) {
  npm(['exec', '--no', '--', ...command]);
}
announce('ruff and mypy');
for (const command of [['ruff', 'check'], ['ruff', 'format', '--check'], ['mypy']]) {
  run(python, ['-m', ...command], { env });
}
