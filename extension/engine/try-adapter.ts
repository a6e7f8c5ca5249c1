/** A throwaway process: exits with 0 if Dawn gives a device here, and otherwise prints why not. */
import { writeSync } from 'node:fs';
import { messageOf } from '../model/format';
import { requestDawnDevice } from './gpu/dawn';

try {
  await requestDawnDevice();
  process.exit(0);
} catch (error) {
  writeSync(process.stdout.fd, messageOf(error).split(/\r?\n/, 2).join(' '));
  process.exit(1);
}
