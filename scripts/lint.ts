import { ensurePython, withPythonTools } from './tools/python';
import { announce, npm, run } from './tools/run';

const python = ensurePython();
const env = withPythonTools(python);

announce('Prettier, ESLint, tsc and dependency-cruiser');
for (const command of [
  ['prettier', '--check', '--log-level', 'warn', '.'],
  ['eslint', '--max-warnings', '0', '.'],
  ['tsc'],
  ['depcruise', 'extension', 'kernels', 'webview'],
]) {
  npm(['exec', '--no', '--', ...command]);
}
announce('ruff, mypy and import-linter');
for (const command of [['ruff', 'check'], ['ruff', 'format', '--check'], ['mypy']]) {
  run(python, ['-m', ...command], { env });
}
// The package has no `__main__`, and pip's `--target` installs no working script.
const lintImports =
  "import sys; sys.path.insert(0, 'extension/probe'); from importlinter.cli import lint_imports_command; lint_imports_command()";
run(python, ['-c', lintImports, '--no-cache', '--no-logo'], { env });
