import { type Pass, shaderSource } from './shaders';
import type { Tiling } from './tiling';

/** What each pass binds after the two bindings of common.wgsl. */
const BINDINGS: Record<Pass, GPUBufferBindingType[]> = {
  range: ['storage', 'storage'],
  products: ['read-only-storage', 'read-only-storage', 'storage'],
  tileSums: ['storage', 'storage'],
  rowSums: ['storage', 'storage'],
  weights: ['storage', 'storage'],
  statistics: ['storage', 'storage', 'storage'],
};

export interface Pipeline {
  pipeline: GPUComputePipeline;
  bindings: GPUBindGroupLayout;
}

/** Compiles each pass once, when it is first asked for. */
export class Pipelines {
  private readonly compiled = new Map<Pass, Promise<Pipeline>>();

  constructor(
    readonly device: GPUDevice,
    readonly tiling: Tiling,
  ) {}

  get(pass: Pass): Promise<Pipeline> {
    const pipeline = this.compiled.get(pass) ?? this.compile(pass);
    this.compiled.set(pass, pipeline);
    return pipeline;
  }

  private async compile(pass: Pass): Promise<Pipeline> {
    const { device } = this;
    const types: GPUBufferBindingType[] = ['uniform', 'read-only-storage', ...BINDINGS[pass]];
    const bindings = device.createBindGroupLayout({
      entries: types.map((type, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        buffer: { type, hasDynamicOffset: type === 'uniform' },
      })),
    });
    const code = shaderSource(pass, this.tiling);
    const pipeline = await device.createComputePipelineAsync({
      layout: device.createPipelineLayout({ bindGroupLayouts: [bindings] }),
      compute: { module: device.createShaderModule({ label: pass, code }) },
    });
    return { pipeline, bindings };
  }
}
