/** The walkthrough's examples. scripts/record-examples.ts records each into examples/recorded/. */
export interface Example {
  /** The id of the view that it demonstrates. */
  view: string;
  /** In examples/, without `.py`. */
  script: string;
  label: string;
  detail: string;
  /** What it is predicted for. */
  gpu?: string;
  /** On a CPU, flex_attention has a backward only if some GPU is named. */
  recordedFor?: string;
}

export const EXAMPLES: Example[] = [
  {
    view: 'heatmap',
    script: 'padded_prompts',
    label: 'Heatmap',
    detail:
      'Left padding hides every key from some queries, and their gradients are silently wrong',
  },
  {
    view: 'strides',
    script: 'strided_gradient',
    label: 'Strides',
    detail: "A kernel reads grad_output with its output's strides",
  },
  {
    view: 'nested',
    script: 'narrowed_batch',
    label: 'Nested offsets',
    detail: 'A nested batch is narrowed, and its offsets no longer cover its buffer',
  },
  {
    view: 'tiling',
    script: 'packed_documents',
    label: 'Tiling',
    recordedFor: 'a100',
    detail: 'Which tiles FlexAttention skips under a document mask',
  },
  {
    view: 'memory',
    script: 'wide_heads',
    label: 'Shared memory',
    gpu: 'rtx4090',
    detail: 'Tiles that were tuned on an H100 do not fit an RTX 4090',
  },
];
