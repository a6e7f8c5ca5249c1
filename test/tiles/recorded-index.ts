/** The compiles in the compact form that `findRecorded` reads. */
import { recordedKey } from '../../extension/model/tiles/recorded-key';
import { groupBy } from '../../extension/model/group-by';
import { type Compile, hasOwnTriton } from './compiles';

export function indexOf(compiles: Compile[]): Record<string, string> {
  const usable = compiles.filter((each) => each.bytes !== undefined && hasOwnTriton(each));
  const byCall = groupBy(usable, ({ kernel }) => recordedKey(kernel).call);
  const entriesOf = (ofCall: Compile[]) =>
    [...groupBy(ofCall, ({ kernel }) => recordedKey(kernel).tiles)]
      // Compiles that disagree differ in something that a call does not describe.
      .filter(([, same]) => same.every(({ bytes }) => bytes === same[0].bytes))
      .map(([tiles, same]) => {
        const registers = same.find((each) => each.registers)?.registers;
        return `${tiles}=${[same[0].bytes, same[0].columns, registers].join().replace(/,+$/, '')}`;
      });
  return Object.fromEntries(
    [...byCall.keys()].sort().map((call) => [call, entriesOf(byCall.get(call)!).sort().join(' ')]),
  );
}
