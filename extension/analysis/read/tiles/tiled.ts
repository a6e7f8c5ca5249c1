/** A call as the tile model takes it, and the kernels that were compiled for it. */
import type { Call, Process, Site } from '../../../capture/capture';
import type { TritonKernel } from '../../../capture/schema';
import type {
  CompilerFigure,
  Direction,
  TileCall,
  TileDtype,
  Tiles,
} from '../../../model/tiles/types';
import type { TileSubject } from '../../../protocol/tiles';
import { tilesOfKernel } from './kernels';

export interface Tiled {
  subject: TileSubject;
  site: Site;
  process: Process;
  /** Those that it stands for. None where they were inside a compiled model. */
  calls: Call[];
  /** The kernels that Inductor is known to have made of it. */
  kernels: TritonKernel[];
  /** Any other call is only shown. */
  isFlex: boolean;
  /** The exception that ended the script came from it. */
  crash?: { direction: Direction; overflowing?: Tiles };
}

export const MASK_BLOCK = 128;

/** Lengths matter only by whether they are short, and whether blocks divide them. */
export function formKey({ queries, keys, ...rest }: TileCall): string {
  return JSON.stringify([
    rest,
    queries < MASK_BLOCK,
    queries % MASK_BLOCK > 0,
    keys % MASK_BLOCK > 0,
  ]);
}

export const DTYPES_IN_TRITON: Partial<Record<string, TileDtype>> = {
  bf16: 'bf16',
  fp16: 'f16',
  fp32: 'f32',
};

export function mayBeOf({ constants, flex }: TritonKernel, call: TileCall): boolean {
  const { QK_HEAD_DIM, V_HEAD_DIM } = constants;
  return (
    DTYPES_IN_TRITON[flex?.dtype ?? ''] === call.dtype &&
    QK_HEAD_DIM === call.qkDim &&
    V_HEAD_DIM === call.vDim
  );
}

export function attach(kernel: TritonKernel, { subject, kernels }: Tiled): void {
  const { target, bytes, registers } = kernel;
  kernels.push(kernel);
  if (bytes === undefined) return;
  const figure: CompilerFigure = { target, tiles: tilesOfKernel(kernel), bytes, registers };
  // A recompile for other lengths may need more, and the first figure of a kind is the one used.
  subject.figures = [...subject.figures, figure].sort((a, b) => b.bytes - a.bytes);
}
