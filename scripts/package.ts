/** `npm run package [-- TARGET...]`: a VSIX for this platform, or for each one named. */
import { OWN_TARGET, targetNamed } from './tools/node';
import { packVsix } from './tools/vsix';

const targets = (process.argv.length > 2 ? process.argv.slice(2) : [OWN_TARGET]).map(targetNamed);
await import('./build');
for (const target of targets) await packVsix(target);
