import { type Pass, shaderSource } from './shaders';
import type { Tiling } from './tiling';

const BINDINGS: GPUBufferBindingType[] = [
  'uniform',
  'read-only-storage',
  'read-only-storage',
  'storage',
  'read-only-storage',
  'storage',
];

/** Compiles each pass at each width once, when it is first asked for. */
export class Pipelines {
  readonly bindings: GPUBindGroupLayout;
  private readonly compiled = new Map<string, Promise<GPUComputePipeline>>();

  constructor(
    readonly device: GPUDevice,
    readonly tiling: Tiling,
  ) {
    this.bindings = device.createBindGroupLayout({
      entries: BINDINGS.map((type, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        buffer: { type },
      })),
    });
  }

  get names(): string[] {
    return [...this.compiled.keys()];
  }

  get(pass: Pass, width: number): Promise<GPUComputePipeline> {
    const label = pass === 'finish' ? pass : `${pass} ${width}`;
    const pipeline =
      this.compiled.get(label) ??
      this.device.createComputePipelineAsync({
        layout: this.device.createPipelineLayout({ bindGroupLayouts: [this.bindings] }),
        compute: {
          module: this.device.createShaderModule({
            label,
            code: shaderSource(pass, this.tiling, width),
          }),
        },
      });
    this.compiled.set(label, pipeline);
    return pipeline;
  }
}
