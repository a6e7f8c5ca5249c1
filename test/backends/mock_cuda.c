/*
 * Enough of the CUDA runtime for PyTorch to choose a backend and prepare its launches: one device
 * whose memory is untouched host pages, and kernels that do nothing. Like a real device, it rejects
 * a grid that is too large. MOCK_CAPABILITY names the device, as in 86.
 */
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GRID_LIMIT = 65535, SHARED_BYTES = 228 * 1024, LARGEST_COPY = 1 << 20 };

/* Backward runs on its own thread, and CUDA keeps these for each. */
static __thread cudaError_t last_error;
static __thread dim3 pushed_grid;

static int capability(void) { return atoi(getenv("MOCK_CAPABILITY")); }

#define SUCCEED(effect) { effect; return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *device, int index) {
  memset(device, 0, sizeof *device);
  device->major = capability() / 10;
  device->minor = capability() % 10;
  device->totalGlobalMem = 1ull << 44;
  device->multiProcessorCount = 108;
  device->warpSize = 32;
  device->maxThreadsPerBlock = 1024;
  device->maxThreadsPerMultiProcessor = 2048;
  device->maxThreadsDim[0] = device->maxThreadsDim[1] = 1024;
  device->maxThreadsDim[2] = 64;
  device->maxGridSize[0] = 0x7fffffff;
  device->maxGridSize[1] = device->maxGridSize[2] = GRID_LIMIT;
  device->sharedMemPerBlock = 48 * 1024;
  device->sharedMemPerBlockOptin = device->sharedMemPerMultiprocessor = SHARED_BYTES;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int index) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: SUCCEED(*value = capability() / 10)
    case cudaDevAttrComputeCapabilityMinor: SUCCEED(*value = capability() % 10)
    case cudaDevAttrMultiProcessorCount: SUCCEED(*value = 108)
    default: SUCCEED(*value = SHARED_BYTES)
  }
}

cudaError_t cudaGetDeviceCount(int *count) SUCCEED(*count = 1)
cudaError_t cudaGetDevice(int *index) SUCCEED(*index = 0)
cudaError_t cudaSetDevice(int index) SUCCEED()
cudaError_t cudaDriverGetVersion(int *version) SUCCEED(*version = CUDART_VERSION)
cudaError_t cudaDeviceSynchronize(void) SUCCEED()
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *most) SUCCEED(*least = 0; *most = -1)

cudaError_t cudaMalloc(void **memory, size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  return *memory == MAP_FAILED ? cudaErrorMemoryAllocation : cudaSuccess;
}
cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags) {
  return cudaMalloc(memory, bytes);
}
cudaError_t cudaFree(void *memory) SUCCEED()
cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) SUCCEED()

/* The host reads back offsets and lengths, which are small. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
    SUCCEED(if (bytes <= LARGEST_COPY) memmove(to, from, bytes))

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
    SUCCEED(*stream = malloc(1))
cudaError_t cudaStreamSynchronize(cudaStream_t stream) SUCCEED()
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) SUCCEED()
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
    SUCCEED(*status = cudaStreamCaptureStatusNone)
/* Its other parameters differ between releases, so it goes by an alias. */
cudaError_t capture_info(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
    __asm__("cudaStreamGetCaptureInfo");
cudaError_t capture_info(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
    SUCCEED(*status = cudaStreamCaptureStatusNone)
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) SUCCEED()
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) SUCCEED(*event = malloc(1))
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) SUCCEED()
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) SUCCEED()
cudaError_t cudaEventQuery(cudaEvent_t event) SUCCEED()
cudaError_t cudaEventDestroy(cudaEvent_t event) SUCCEED()

cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute attribute, int value)
    SUCCEED()
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel)
    SUCCEED(attributes->binaryVersion = capability())

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
  int fits = grid.x && grid.y && grid.z && grid.y <= GRID_LIMIT && grid.z <= GRID_LIMIT;
  return fits ? cudaSuccess : (last_error = cudaErrorInvalidConfiguration);
}

/* What the compiler makes of kernel<<<grid, block>>>. */
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream)
    SUCCEED(pushed_grid = grid)
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void *stream)
    SUCCEED(*grid = pushed_grid)
cudaError_t __cudaGetKernel(void **kernel, const void *function) SUCCEED(*kernel = (void *)function)
cudaError_t __cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

/* PyTorch looks up a few functions of the driver, libcuda.so.1, whose name this library takes. */
int cuDevicePrimaryCtxGetState(int index, unsigned *flags, int *active) SUCCEED(*active = 1)
int cuCtxGetCurrent(void **context) SUCCEED(*context = &last_error)
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status)
    SUCCEED(*function = dlsym(RTLD_DEFAULT, name); *status = cudaDriverEntryPointSuccess)
