/** `npm start [-- SCRIPT]`: sets up what is missing, then diagnoses the example or your script. */
import { spawnSync } from 'node:child_process';
import { ensurePython } from './tools/python';
import { announce } from './tools/run';
import { ensureVulkan } from './tools/vulkan';

await import('./build');
const python = ensurePython();
ensureVulkan();
const script = process.argv.length > 2 ? process.argv.slice(2) : ['examples/unscaled_sensors.py'];
announce(`attnscope check ${script.join(' ')}`);
const { status } = spawnSync(
  process.execPath,
  ['dist/cli.js', 'check', '--python', python, ...script],
  { stdio: 'inherit' },
);
// Finding the example's fault is success.
process.exitCode = status === 1 ? 0 : (status ?? 1);
