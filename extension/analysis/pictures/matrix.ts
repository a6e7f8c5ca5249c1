/** One head's query-by-key matrix, recomputed for the part and the zoom that the panel shows. */
import {
  type Head,
  HIDING_BIAS,
  type Kernels,
  MEASURES,
  type Measures,
  type Statistics,
} from '../../../kernels/attention';
import { BackendRow } from '../../../kernels/backend-replay';
import { referenceStatistics } from '../../../kernels/reference';
import type { Call, Capture } from '../../capture/capture';
import { NOT_MODELLED } from '../../common/constants';
import { formatNumber } from '../../model/format';
import type { HeadIndex } from '../../model/heads';
import { severityOf } from '../../model/matrix';
import { type FloatDtype, PRECISION, scoreDtype } from '../../model/precision';
import type {
  MatrixPicture,
  Overflow,
  Pictures,
  RebuiltPicture,
  View,
} from '../../protocol/pictures';
import { CallReader } from '../read/call-reader';
import { dtypeOf, isRepeatable } from '../read/head-group';
import { callAt, pack, tokensOf, WITHOUT_DROPOUT } from './gradients';

/** Multiply-adds for the rebuilt weights, on the CPU: about half a second. */
const REBUILD_WORK = 3e8;

/** Panning asks for the same head again and again. */
const lastRead = new WeakMap<Capture, { key: string; head: Head }>();

function headOf(call: Call, capture: Capture, { sample, head }: HeadIndex): Head {
  const key = [call.id, sample, head].join();
  const last = lastRead.get(capture);
  if (last?.key === key) return last.head;
  const read = new CallReader(call, capture.source).head({ sample, head });
  lastRead.set(capture, { key, head: read });
  return read;
}

function isApproximated({ isOpaque = false, written }: Call): boolean {
  if (!written) return isOpaque;
  const isReplaced = written.terms.some(({ how, value }) => how === 'fill' && value > HIDING_BIAS);
  return isReplaced || written.over !== 'keys' || written.alteredBy !== undefined;
}

export async function matrixPictureOf(
  capture: Capture,
  request: Pictures['matrix']['request'],
  kernels: Kernels,
): Promise<MatrixPicture> {
  const { call } = callAt(capture, request);
  const { view } = request;
  const head = headOf(call, capture, request);
  const statistics = await kernels.statistics(head, view);
  const dtypes = { score: scoreDtype(dtypeOf(call)), scoreGradient: dtypeOf(call) };
  const packAll = (measures: Measures): MatrixPicture['tiles'] =>
    Object.fromEntries(
      MEASURES.map((name) => [name, pack(measures[name])]),
    ) as MatrixPicture['tiles'];
  return {
    view,
    tiles: packAll(statistics.tiles),
    rows: packAll(statistics.rows),
    limits: {
      score: PRECISION[dtypes.score].largest,
      scoreGradient: PRECISION[dtypes.scoreGradient].largest,
    },
    firstOverflow: (['score', 'scoreGradient'] as const)
      .map((of) => firstOverflow(head, view, statistics, of, dtypes[of]))
      .find(Boolean),
    tokens: tokensOf(call, request),
    remarks: [
      ...(isRepeatable(call) ? [] : [WITHOUT_DROPOUT]),
      ...(isApproximated(call)
        ? [
            'This is a softmax over the keys with every mask added, which is not quite what the call does.',
          ]
        : []),
      ...(head.sink === undefined ? [] : ['A row lacks the weight of the sink, which has no key.']),
      ...(head.dropout ? ['Probabilities are those before dropout.'] : []),
    ],
  };
}

/** The statistics give the row, and the reference the key. */
function firstOverflow(
  head: Head,
  view: View,
  { rows }: Statistics,
  of: 'score' | 'scoreGradient',
  dtype: FloatDtype,
): Overflow | undefined {
  const overflows = ({ visible, [of]: values }: Measures): number =>
    values.findIndex(
      (value, at) => visible[at] > 0 && !(Math.abs(value) <= PRECISION[dtype].largest),
    );
  const row = overflows(rows);
  if (row < 0) return undefined;
  const query = view.queries.start + row;
  const { tiles } = referenceStatistics(head, {
    queries: { start: query, end: query + 1, bin: 1 },
    keys: { ...view.keys, bin: 1 },
  });
  const column = overflows(tiles);
  if (column < 0) return undefined;
  return {
    query,
    key: view.keys.start + column,
    of,
    dtype,
    value: formatNumber(tiles[of][column], 3),
  };
}

export async function rebuiltPictureOf(
  capture: Capture,
  request: Pictures['rebuilt']['request'],
  kernels: Kernels,
): Promise<RebuiltPicture> {
  const { call } = callAt(capture, request);
  const head = { ...headOf(call, capture, request), gradOut: undefined };
  const dtype = dtypeOf(call);
  const sums = new Float64Array(head.queries).fill(NOT_MODELLED);
  if (dtype === 'float64') return { sums: pack(sums) };

  let queries = [...sums.keys()];
  const affordable = Math.ceil(REBUILD_WORK / (2 * head.keys * head.headDim));
  if (affordable < head.queries) {
    const [{ rowMax }] = await kernels.replay([head]);
    queries.sort((a, b) => severityOf(rowMax[b]) - severityOf(rowMax[a]) || 0);
    queries = queries.slice(0, affordable).sort((a, b) => a - b);
  }
  const row = new BackendRow(request.backend, dtype, head);
  let overflow: Overflow | undefined;
  for (const query of queries) {
    const { start, end } = row.moveTo(query);
    sums[query] = row.sinkWeight;
    for (let key = start; key < end; key++) {
      const weight = row.narrow(row.rebuilt[key]);
      sums[query] += weight;
      if (!Number.isFinite(weight))
        overflow ??= { query, key, of: 'rebuilt', dtype, value: formatNumber(weight) };
    }
  }
  return { sums: pack(sums), firstOverflow: overflow };
}
