/** Options of attention that scaled_dot_product_attention has no argument for. */

export interface VariantOptions {
  /** Where the diagonal starts. The default is top-left. */
  corner?: 'top-left' | 'bottom-right';
  window?: { before: number; after: number };
  softCap?: number;
}

/** What the user gives beside a file of tensors. */
export interface TensorFileOptions extends VariantOptions {
  causal?: boolean;
  scale?: number;
  blockSize?: number;
  dropout?: number;
}
