/** What Inductor would try to compile for a flex_attention call, by release and target. */
import { outcomeOf } from './attempt';
import {
  decodingAttempts,
  refusedAfterDecoding,
  refusedDecoding,
  SHORT_QUERY,
  usesDecoding,
} from './decoding';
import { refusedCall } from './legality';
import { mainAttempts } from './main-kernel';
import {
  backendOf,
  brokenOption,
  optionRemarks,
  optionsInEffect,
  rejectedOption,
  withDigitsRead,
} from './options';
import { type Setting, settingOf } from './setting';
import type { Choice, Direction, TileCall } from './types';

const CHECKED_AMD = ['gfx90a', 'gfx942', 'gfx950'];

/** Each direction is judged alone. Throws on a target that is not written like sm_86 or gfx942. */
export function chooseTiles(call: TileCall, target: string, direction: Direction): Choice {
  const setting = settingOf(call, target);
  const isDecoding = direction === 'forward' && usesDecoding(setting);
  const options = withDigitsRead(setting, optionsInEffect(setting, direction), isDecoding);
  const refusal =
    rejectedOption(setting) ??
    refusedCall(setting, direction) ??
    brokenOption(setting, direction, options) ??
    (isDecoding ? refusedDecoding(setting) : undefined) ??
    (direction === 'backward' ? refusedAfterDecoding(setting) : undefined);
  if (refusal) return { refusal };
  const backend = backendOf(setting);
  const remarks = [
    ...optionRemarks(setting, direction),
    ...caveatsOf(setting, direction, isDecoding),
  ];
  const attempts = isDecoding
    ? decodingAttempts(setting, options)
    : mainAttempts(setting, direction, options);
  if (backend === 'FLASH' || backend === 'FLYDSL') {
    remarks.push(`BACKEND="${backend}" replaces the Triton kernel, and is not modelled.`);
    return { candidates: [attempts[0].tiles], isDecoding, otherBackend: backend, remarks };
  }
  const outcome = outcomeOf(setting, attempts);
  return 'refusal' in outcome ? outcome : { ...outcome, isDecoding, remarks };
}

function caveatsOf(
  { call, isAmd, since, target }: Setting,
  direction: Direction,
  isDecoding: boolean,
): string[] {
  const caveats: string[] = [];
  if (isAmd && !CHECKED_AMD.includes(target))
    caveats.push(`The tiles of ${target} were not checked. These are those of gfx90a.`);
  if (isDecoding && since('2.7') && call.isDynamic && call.isFullyDynamic === undefined)
    caveats.push(
      'If the batch is dynamic too, the main kernel runs instead of the decoding kernel.',
    );
  const isShort = direction === 'forward' && call.queries < SHORT_QUERY;
  if (isShort && !isDecoding && since('2.7') && call.isFullyDynamic)
    caveats.push(
      'A batch of 1, or of as many as the heads, stays static, and may go to the decoding kernel.',
    );
  return caveats;
}
