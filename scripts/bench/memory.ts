/** Prints what one replay adds to a process that has compiled its kernels and holds no tensor. */
import { requestDawnDevice } from '../../extension/engine/gpu/dawn';
import { withPollDelay } from '../../extension/engine/gpu/poll-delay';
import { GpuKernels } from '../../kernels/gpu/kernels';
import { headsOf, tensorsOf } from './inputs';

const shape = { heads: 1, length: Number(process.argv[2]), dim: 64, causal: false };
const { device } = await requestDawnDevice();
const kernels = new GpuKernels(device);
await withPollDelay(kernels.prepare());

let onDevice = 0;
const createBuffer = device.createBuffer.bind(device);
device.createBuffer = (descriptor) => {
  onDevice += descriptor.size;
  return createBuffer(descriptor);
};
const before = process.memoryUsage.rss();
let peak = before;
const sample = (): void => {
  peak = Math.max(peak, process.memoryUsage.rss());
};
setInterval(sample, 2);
const start = performance.now();
await withPollDelay(kernels.replay(headsOf(shape, tensorsOf(shape))));
sample();
if (kernels.headsOnGpu !== 1) throw new Error('The head was replayed on the reference.');

const megabytes = (bytes: number): string => `${Math.round(bytes / 1e6)} MB`;
console.log(
  `  length ${shape.length}: ${megabytes(peak - before)} resident, ${megabytes(onDevice)} of device buffers, in ${Math.round(performance.now() - start)} ms`,
);
process.exit(0);
