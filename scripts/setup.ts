/** Installs what several parts of `npm test` share. None of it needs a system package. */
import { ensureCodeServer } from './tools/code-server';
import { ensurePython, ensureTriton, ensureXformers, withPythonTools } from './tools/python';

const python = ensurePython();
withPythonTools(python);
ensureXformers(python);
ensureTriton(python);
ensureCodeServer();
