import { ensurePython, withPythonTools } from './tools/python';
import { announce, npm, run } from './tools/run';

const python = ensurePython();
const env = withPythonTools(python);

// With Node's small young generation, these spend a fifth of their time collecting garbage.
process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --max-semi-space-size=64`;

announce('Prettier, tsc, ESLint and dependency-cruiser');
npm(['exec', '--no', '--', 'prettier', '--check', '--log-level', 'warn', '.']);
run(process.execPath, ['--import', 'tsx', 'scripts/tools/typed-lint.ts']);
npm(['exec', '--no', '--', 'depcruise', 'extension', 'kernels', 'webview']);
announce('ruff, mypy and import-linter');
for (const command of [['ruff', 'check'], ['ruff', 'format', '--check'], ['mypy']]) {
  run(python, ['-m', ...command], { env });
}
// The package has no `__main__`, and pip's `--target` installs no working script.
const lintImports =
  "import sys; sys.path.insert(0, 'extension/probe'); from importlinter.cli import lint_imports_command; lint_imports_command()";
run(python, ['-c', lintImports, '--no-cache', '--no-logo'], { env });
