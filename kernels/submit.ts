/** Uploads one head, dispatches its passes region by region, and reads the results back. */
import type { Head, Replay } from './attention';
import { blockedLength, fromBlocks } from './blocks';
import type { Buffers } from './buffers';
import type { Pass } from './shaders';
import {
  bandsOf,
  blocksIn,
  paddedRows,
  queriesPerBand,
  type Region,
  ROWS_PER_GROUP,
} from './tiling';

export type Pipelines = Record<Pass, GPUComputePipeline>;

const REGION_BYTES = 48;
/** The `Rows` struct of common.wgsl has a vec4 each of maxima, sums and deltas. */
const ROW_FIELDS = 3;

export async function submitHead(
  device: GPUDevice,
  pipelines: Pipelines,
  buffers: Buffers,
  head: Head,
): Promise<Replay> {
  const { queries, keys, headDim, valueDim, bias } = head;
  const uniform = buffers.uniform(REGION_BYTES);
  const biasBand = buffers.zeros(bias ? keys + (queriesPerBand(head) - 1) * bias.rowStride : 1);
  const rows = buffers.zeros(paddedRows(queries) * ROW_FIELDS);
  const out = buffers.zeros(blockedLength(queries, valueDim));
  const inputs = [
    buffers.matrix(head.q, headDim),
    buffers.matrix(head.k, headDim),
    buffers.matrix(head.v, valueDim),
  ];
  const [dq, dk, dv] = head.gradOut ? inputs.map(({ size }) => buffers.zeros(size / 4)) : [];
  const gradOut = head.gradOut && buffers.matrix(head.gradOut, valueDim);

  const dispatch = (name: Pass, own: GPUBuffer[], region: Region, ownRows: number): void => {
    const entries = [uniform, ...inputs, biasBand, rows, ...own].map((buffer, binding) => ({
      binding,
      resource: { buffer },
    }));
    device.queue.writeBuffer(uniform, 0, encodeRegion(head, region));
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipelines[name]);
    pass.setBindGroup(
      0,
      device.createBindGroup({ layout: pipelines[name].getBindGroupLayout(0), entries }),
    );
    pass.dispatchWorkgroups(Math.ceil(ownRows / ROWS_PER_GROUP));
    pass.end();
    device.queue.submit([encoder.finish()]);
  };

  for (const band of bandsOf(head)) {
    const { queryStart, queryEnd } = band[0];
    if (bias) {
      const slice = bias.values.subarray(
        queryStart * bias.rowStride,
        (queryEnd - 1) * bias.rowStride + keys,
      );
      device.queue.writeBuffer(biasBand, 0, new Float32Array(slice));
    }
    for (const region of band) dispatch('forward', [out], region, queryEnd - queryStart);
    if (!gradOut) continue;
    for (const region of band) {
      dispatch('backwardQueries', [gradOut, out, dq], region, queryEnd - queryStart);
      dispatch('backwardKeys', [gradOut, dk, dv], region, region.keyEnd - region.keyStart);
    }
  }

  const read = await Promise.all(
    [rows, out, ...(gradOut ? [dq, dk, dv] : [])].map((buffer) => buffers.read(buffer)),
  );
  const field = (index: number): Float32Array =>
    Float32Array.from(
      { length: queries },
      (_, row) => read[0][4 * (Math.floor(row / 4) * ROW_FIELDS + index) + (row % 4)],
    );
  const [rowMax, rowSum] = [field(0), field(1)];
  return {
    rowMax,
    rowSum,
    out: fromBlocks(read[1], queries, valueDim).map(
      (total, at) => total / (rowSum[Math.floor(at / valueDim)] || 1),
    ),
    gradients: gradOut && {
      dq: fromBlocks(read[2], queries, headDim),
      dk: fromBlocks(read[3], keys, headDim),
      dv: fromBlocks(read[4], keys, valueDim),
    },
  };
}

/** The `Region` struct of common.wgsl. */
function encodeRegion(head: Head, { queryStart, queryEnd, keyStart, keyEnd }: Region): ArrayBuffer {
  const { headDim, valueDim, causal, bias, scale } = head;
  const bytes = new ArrayBuffer(REGION_BYTES);
  const integers = [
    ...[queryStart, queryEnd, keyStart, keyEnd, blocksIn(headDim), blocksIn(valueDim)],
    ...[Number(causal), bias ? 1 : 0, bias?.rowStride ?? 0, 0],
  ];
  new Uint32Array(bytes).set(integers);
  new Float32Array(bytes)[integers.length] = scale;
  return bytes;
}
