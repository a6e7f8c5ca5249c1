/** What the strides, nested offsets and backend views are drawn from. It holds no tensor's values. */
import type { BackendTable, CallForm, Versions } from '../model/backends/types';
import type { Gpu } from '../model/gpus';
import type { Packing } from '../model/packing';
import type { TensorLayout } from '../model/strides';

export type LayoutView = 'strides' | 'nested' | 'backends';

/**
 * An operation and the layout of its result. For a strided nested tensor, that of the first item.
 */
export interface LayoutStep extends TensorLayout {
  operation: string;
  location?: { file: string; line: number; text: string };
  storageSize: number;
  /** It shares the storage of the step before it. */
  isView: boolean;
  packing?: Packing;
  lacksDerivative?: boolean;
}

export interface TracedTensor {
  name: string;
  /** The axis names after the last step. */
  axes?: string[];
  /** The last is the tensor itself. A gradient's come in the order of backward. */
  steps: LayoutStep[];
}

/** Offsets, as each operation left them. */
export interface TracedPacking {
  name: string;
  steps: (Pick<LayoutStep, 'operation' | 'location' | 'lacksDerivative'> & { packing: Packing })[];
}

/** The view and the tensors to open for a finding. */
export interface LayoutFocus {
  id: number;
  view: LayoutView;
  tensor?: string;
  /** The index of the step to blame. */
  step?: number;
  /** Another tensor's name, or a layout that `tensor` should have had. */
  beside?: string;
  /** The kernel reads `tensor` with the strides of `beside`. */
  isMisread?: boolean;
}

export interface LayoutSummary {
  id: number;
  site: number;
  step: number;
  call?: number;
  views: LayoutView[];
}

export interface BackendQuestion {
  form: CallForm;
  versions: Versions;
  /** Where the call ran: "cpu", or a GPU's name or target. */
  ranOn: string;
}

export interface BackendsRequest {
  capture: string;
  gpu?: Gpu;
  call?: number;
  /** Overrides the versions that the script ran with. */
  versions: Versions;
}

/** Printed by `--json`. Its fields are a contract: never rename or remove one. */
export interface BackendReport {
  version: 1;
  calls: {
    call: number;
    step: number;
    name: string;
    file: string;
    line: number;
    form: CallForm;
    table: BackendTable;
  }[];
}

export interface LayoutPicture {
  tensors: TracedTensor[];
  packings: TracedPacking[];
  backends?: BackendQuestion;
}
