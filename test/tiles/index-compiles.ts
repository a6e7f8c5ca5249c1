/** `npx tsx test/tiles/index-compiles.ts`: rebuilds what the extension ships from the compiles. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../support/files';
import { readCompiles } from './compiles';
import { isScorable, missOf, tableOf } from './misses';
import { indexOf } from './recorded-index';

function save(name: string, value: unknown): void {
  writeFileSync(join(ROOT, 'extension/model/tiles', name), `${JSON.stringify(value, null, 2)}\n`);
}

const compiles = readCompiles();
save('recorded.json', indexOf(compiles));
save('range-misses.json', tableOf(compiles.filter(isScorable).map(missOf)));
