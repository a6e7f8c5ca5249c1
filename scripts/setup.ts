/** Installs what several parts of `npm test` share. None of it needs a system package. */
import { ensureCodeServer } from './tools/code-server';
import { ensurePython, ensureTriton, ensureXformers, withPythonTools } from './tools/python';
import { succeeds } from './tools/run';

const python = ensurePython();
withPythonTools(python);
// These are first imported under a check, which sets their bytecode aside with its other writes.
succeeds(python, ['-m', 'compileall', '-q', ensureXformers(python), ensureTriton(python)]);
ensureCodeServer();
