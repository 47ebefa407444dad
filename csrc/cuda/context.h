// Where a call's kernels run, and where their scratch memory comes from. Nothing here waits for the
// device.
#pragma once

#include <stdexcept>
#include <string>

#include "arguments.h"
#include "cuda/sizes.h"

namespace hyperbolic {

struct Context {
  cudaStream_t stream;
  // This returns scratch memory that lasts until the stream has passed the call's kernels.
  void* (*allocate)(void* allocator, size_t bytes);
  void* allocator;
  // These are the fields of `Tuning` in kernels/tuning.py whose names start with `cuda_`.
  int64_t blocks, least_tiles, short_segment, few_rows;

  template <class... Parameters, class... Values>
  void launch(void (*kernel)(Parameters...), int64_t grid, Values... values) const {
    if (grid == 0) return;
    require(grid <= INT32_MAX, "the input", "needs more than 2^31 blocks");
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(grid);  // Only a grid's first dimension may exceed 65,535.
    config.blockDim = dim3(cuda::kThreads);
    config.stream = stream;
    check(cudaLaunchKernelEx(&config, kernel, values...));
  }

  void clear(void* memory, size_t bytes) const {
    if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, stream));
  }

  static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // The next call must not report it again.
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
  }
};

}  // namespace hyperbolic
