/** tsc and ESLint on one program, so that every type is worked out once. Exits with 1 on a fault. */
import { ESLint } from 'eslint';
import ts from 'typescript';
import { ROOT } from './run';

const file = ts.readJsonConfigFile('tsconfig.json', (path) => ts.sys.readFile(path));
const { fileNames, options, errors } = ts.parseJsonSourceFileConfigFileContent(file, ts.sys, ROOT);
const program = ts.createProgram(fileNames, options);
const diagnostics = [...errors, ...ts.getPreEmitDiagnostics(program)];
process.stdout.write(ts.formatDiagnostics(diagnostics, ts.createCompilerHost(options)));

const parserOptions = { projectService: false, programs: [program] };
const eslint = new ESLint({
  overrideConfig: {
    files: ['**/*.{ts,tsx}'],
    ignores: ['test/**', '*.ts'],
    languageOptions: { parserOptions },
  },
});
const results = await eslint.lintFiles('.');
process.stdout.write(await (await eslint.loadFormatter()).format(results));
if (diagnostics.length > 0 || results.some(({ messages }) => messages.length > 0))
  process.exitCode = 1;
