/** This machine's GPU, as its driver's own tool reports it. */
import which from 'which';
import { usage } from '../../common/problems';
import { findGpu, type Gpu, gpuOfDevice, KNOWN_GPUS } from '../../model/gpus';
import { outputOf } from '../output-of';

const TIMEOUT_MS = 10_000;

type Device = Pick<Gpu, 'name' | 'target'>;

/** Empty where the tool is missing or finds no driver. */
async function ask(tool: string, args: string[]): Promise<string> {
  const path = await which(tool, { nothrow: true });
  return (path && (await outputOf(path, args, { timeout: TIMEOUT_MS }))) ?? '';
}

async function localDevice(): Promise<Device | undefined> {
  const first = /^(\d+|GPU-[\w-]+)(,|$)/.exec(process.env.CUDA_VISIBLE_DEVICES ?? '')?.[1];
  const query = ['--query-gpu=name,compute_cap', '--format=csv,noheader', `--id=${first ?? 0}`];
  const nvidia = /^(.+), (\d+)\.(\d)\s*$/m.exec(await ask('nvidia-smi', query));
  if (nvidia) return { name: nvidia[1], target: `sm_${nvidia[2]}${nvidia[3]}` };
  // gfx000 is the CPU.
  const target = /^gfx(?!000)\w+/m.exec(await ask('rocm_agent_enumerator', []))?.[0];
  return target ? { name: target, target } : undefined;
}

export async function localGpu(): Promise<Gpu | undefined> {
  const device = await localDevice();
  return device && gpuOfDevice(device);
}

/** `local` is this machine's. `own` are the user's. */
export async function gpuNamed(name: string, own: Gpu[] = []): Promise<Gpu> {
  const known = findGpu(name, own);
  if (known) return known;
  const nextStep = `Name one of ${[...own.map((gpu) => gpu.name), KNOWN_GPUS].join(', ')}.`;
  if (name.trim().toLowerCase() !== 'local') throw usage(`"${name}" is an unknown GPU.`, nextStep);
  const device = await localDevice();
  if (!device) throw usage('No NVIDIA or AMD GPU was found on this machine.', nextStep);
  const gpu = gpuOfDevice(device);
  if (gpu) return gpu;
  throw usage(`This machine's ${device.name} is ${device.target}, an unknown target.`, nextStep);
}
