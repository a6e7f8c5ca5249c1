/** The map of a model, and the history of one of its heads. */
import { type Capture, CaptureError, type Site } from '../../capture/capture';
import {
  frameOf,
  type HeadPoint,
  type HeadReading,
  historyOfHead,
  type MapFrame,
} from '../../model/head-health';
import type { Pictures } from '../../protocol/pictures';
import { readingsOf } from '../read/head-health';

/** What an HTML report holds of a map. */
const MOST_SHARED_VALUES = 2 ** 19;
const FEWEST_SHARED_STEPS = 3;

function readingsAt(capture: Capture, ids: number[]): HeadReading[][] {
  const sites = ids.map((id): Site | undefined => capture.sites.at(id));
  if (!sites.every((site) => site !== undefined))
    throw new CaptureError('The capture has no such site.');
  return readingsOf(capture, sites);
}

export function mapPictureOf(capture: Capture, request: Pictures['map']['request']): MapFrame {
  return frameOf(readingsAt(capture, request.sites), request.measure, request.step);
}

export function headHistoryOf(
  capture: Capture,
  { site, head }: Pictures['history']['request'],
): HeadPoint[] {
  return historyOfHead(readingsAt(capture, [site])[0], head);
}

/** An even spread of the steps, with the first, the last and those that are `wanted`. */
export function someReadingsOf(
  capture: Capture,
  { sites, wanted }: Pictures['readings']['request'],
): HeadReading[][] {
  const all = readingsAt(capture, sites);
  const valueCount = (reading: HeadReading): number => Object.values(reading).flat().length;
  const perStep = all.reduce((sum, own) => sum + (own.length > 0 ? valueCount(own[0]) : 0), 0);
  const room = Math.max(FEWEST_SHARED_STEPS, MOST_SHARED_VALUES / perStep);
  const steps = [...new Set(all.flat().map(({ step }) => step))].sort((a, b) => a - b);
  const every = Math.ceil(steps.length / room);
  const shown = [...steps.filter((_, at) => at % every === 0), ...wanted, Infinity];
  shown.sort((a, b) => a - b);
  // A step shows each site's latest reading.
  return all.map((own) => {
    let next = 0;
    return own.filter(({ step }, at) => {
      while (shown[next] < step) next++;
      return at === own.length - 1 || shown[next] < own[at + 1].step;
    });
  });
}
