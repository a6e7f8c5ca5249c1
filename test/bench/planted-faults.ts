/** Plants one-line faults in copies of installed models, and counts those that are named. */
import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { Place } from '../../extension/protocol/report';
import { scratchFolder } from '../support/files';
import { reportsOnModels } from '../models/reports';

const scratch = scratchFolder();
process.env.PLANTED_FAULTS = scratch.path;
const only = process.argv.slice(2).map((name) => `planted_faults.${name}`);
const reports = await reportsOnModels(
  only.length > 0 ? only : ['planted_faults', 'architectures'],
  scratch.path,
);
const faults: Record<string, { codes: string[]; lines: [number, number] } | undefined> = JSON.parse(
  readFileSync(join(scratch.path, 'faults.json'), 'utf8'),
);
const counts = { faults: 0, named: 0, blamed: 0, shown: 0, healthy: 0, alarms: 0 };
for (const [name, { findings, problem }] of reports) {
  const serious = findings.filter(({ severity }) => severity !== 'note');
  const said =
    serious.map(({ code, file, line }) => `${code} at ${basename(file)}:${line}`).join(', ') ||
    problem?.message;
  const fault = faults[name];
  if (!fault) {
    counts.healthy++;
    counts.alarms += Number(serious.length > 0);
    if (said) console.log(`${serious.length > 0 ? 'FALSE ALARM' : 'UNCHECKED'} ${name}: ${said}`);
    continue;
  }
  const first = serious.at(0);
  const isPlanted = ({ file, line }: Place): boolean =>
    basename(file) === `${name}.py` && fault.lines[0] <= line && line <= fault.lines[1];
  const named = first !== undefined && fault.codes.includes(first.code);
  const blamed = named && isPlanted(first);
  const shown = blamed || (named && first.related.some(isPlanted));
  counts.faults++;
  counts.named += Number(named);
  counts.blamed += Number(blamed);
  counts.shown += Number(shown);
  const outcome = shown ? 'beside' : named ? 'OTHER LINE' : 'MISSED';
  if (!blamed) console.log(`${outcome} ${name}, line ${fault.lines[0]}: ${said ?? 'no finding'}`);
}
console.log(
  `Of ${counts.faults} faults, ${counts.named} are named by the first finding and ${counts.faults - counts.named} missed. ` +
    `It blames the changed statement in ${counts.blamed}, and blames or lists it in ${counts.shown}. ` +
    `False alarms: ${counts.alarms} of ${counts.healthy}.`,
);
scratch.remove();
