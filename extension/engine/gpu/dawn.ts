import { messageOf } from '../../model/format';
import { adapterName } from './adapter-name';

/** Dawn crashes if the object behind a device is collected. */
const instances: GPU[] = [];

/** A device gets WebGPU's defaults, unless it asks for what its adapter has. */
const RAISED_LIMITS = [
  'maxComputeWorkgroupStorageSize',
  'maxComputeInvocationsPerWorkgroup',
  'maxStorageBufferBindingSize',
  'maxBufferSize',
] as const;

export interface DawnDevice {
  gpu: GPU;
  device: GPUDevice;
  adapter: string;
}

export async function requestDawnDevice(): Promise<DawnDevice> {
  const { create, globals } = await import('webgpu');
  Object.assign(globalThis, globals);
  // On Windows, Dawn may not see a variable that was set after this process began.
  const backend = process.env.DAWNNODE_BACKEND;
  const flags = backend ? [`backend=${backend}`] : [];
  const gpu = create(flags);
  instances.push(gpu);
  const adapter = await gpu.requestAdapter({ powerPreference: 'high-performance' });
  if (!adapter) throw new Error('it found no GPU or software Vulkan driver');
  const device = await adapter.requestDevice({
    requiredLimits: Object.fromEntries(RAISED_LIMITS.map((name) => [name, adapter.limits[name]])),
  });
  return { gpu, device, adapter: adapterName(adapter.info, await adapterListOf(create, flags)) };
}

/** Dawn gives the vendors' own names only in its error for a name that no adapter has. */
async function adapterListOf(create: (flags: string[]) => GPU, flags: string[]): Promise<string> {
  const gpu = create([...flags, 'adapter=?']);
  instances.push(gpu);
  try {
    await gpu.requestAdapter();
    return '';
  } catch (error) {
    return messageOf(error);
  }
}
