/** What the map can be coloured by. */
import { formatError, formatNumber } from '../../extension/model/format';
import { frameAt, type MapFrame, type outlierTest } from '../../extension/model/head-health';
import type { KeptCall } from '../../extension/protocol/heatmap';
import type { MapMeasure } from '../../extension/protocol/webview-messages';

interface Description {
  name: string;
  isLinear?: boolean;
  outliers: Parameters<typeof outlierTest>[1];
  format: (value: number) => string;
  /** Why a head may have no value. */
  absence: string;
}

const format = (value: number): string => formatNumber(value, 3);
const ofWeights = {
  isLinear: true,
  format,
  absence: 'It is not measured for your own kernels, nor for attention that is not a softmax.',
};
const gradient = (name: string): Description => ({
  name: `Norm of ${name}`,
  outliers: 'both',
  format,
  absence: `No ${name} was computed.`,
});

export const MEASURES: Record<MapMeasure, Description> = {
  score: { name: 'Largest score', outliers: 'above', format, absence: 'No step has ended yet.' },
  entropy: { name: 'Entropy', outliers: 'below', ...ofWeights },
  first: { name: 'Weight on the first token', outliers: 'neither', ...ofWeights },
  dq: gradient('dQ'),
  dk: gradient('dK'),
  dv: gradient('dV'),
  error: {
    name: 'Error against the replay',
    outliers: 'above',
    format: formatError,
    absence: 'No call had been compared by this step.',
  },
};

/** Errors are known for kept calls alone, so they come with the diagnosis. */
export function errorFrameOf(calls: KeptCall[], sites: number[], step = Infinity): MapFrame {
  const compared = calls.filter(
    ({ site, errorByHead }) => sites.includes(site) && errorByHead.some((each) => each !== null),
  );
  const rows = sites.map((site) => {
    const own = compared.filter((call) => call.site === site && call.step <= step);
    const latest = own.at(-1)?.step;
    if (latest === undefined) return null;
    const values: (number | undefined)[] = [];
    for (const { errorByHead, cutAt } of own.filter((call) => call.step === latest)) {
      errorByHead.forEach((error, at) => {
        const head = at + (cutAt?.head ?? 0);
        values[head] = error === null ? values[head] : Math.max(values[head] ?? 0, error);
      });
    }
    return { step: latest, values: [...values] };
  });
  const errors = compared.flatMap(({ errorByHead }) => errorByHead.filter((each) => each !== null));
  const largest = errors.reduce((most, each) => Math.max(most, each), 0);
  const least = errors.reduce((low, each) => (each > 0 ? Math.min(low, each) : low), largest);
  return frameAt([...new Set(compared.map((call) => call.step))], step, rows, [least, largest]);
}
