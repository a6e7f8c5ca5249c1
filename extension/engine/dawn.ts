/** Dawn crashes if the object behind a device is collected. */
const instances: GPU[] = [];

export interface DawnDevice {
  device: GPUDevice;
  adapter: string;
}

export async function requestDawnDevice(): Promise<DawnDevice> {
  const { create, globals } = await import('webgpu');
  Object.assign(globalThis, globals);
  const gpu = create([]);
  instances.push(gpu);
  const adapter = await gpu.requestAdapter({ powerPreference: 'high-performance' });
  if (!adapter) throw new Error('it found no GPU or software Vulkan driver');
  const { maxStorageBufferBindingSize, maxBufferSize } = adapter.limits;
  const device = await adapter.requestDevice({
    requiredLimits: { maxStorageBufferBindingSize, maxBufferSize },
  });
  // Dawn gives the name as a slug: "nvidia-h100-80gb-hbm3".
  return {
    device,
    adapter: adapter.info.device.replaceAll('-', ' ').trim() || adapter.info.description,
  };
}
