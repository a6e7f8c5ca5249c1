/** The errors of a GPU's driver, as PyTorch and Triton pass them on. */

export const GRID_TOO_LARGE =
  /Efficient attention cannot produce valid seed[\w ,]{1,60} exceeds \(65535\)|(?:CUDA|HIP) error: invalid configuration argument/;

/** Any launch that is refused. Triton reports too large a grid so. */
export const LAUNCH_REFUSED = new RegExp(
  `${GRID_TOO_LARGE.source}|${/(?:CUDA|HIP)\]?(?: error)?: invalid argument|65535/.source}`,
);

export const BAD_ADDRESS = /illegal memory access|Memory access fault|32-?bit ind/i;

export const LACKS_CUDA =
  /not compiled with CUDA|no NVIDIA driver|No CUDA GPUs are available|torch\.cuda\.is_available\(\) is False|NCCL built in|only supported with GPUs|has no attribute '_cuda_|CUDA (is )?(not available|required)|Cannot access accelerator device/i;
