// Where kernels and their scratch memory come from. Nothing here waits for the device.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "cuda/memory.h"

namespace hyperbolic::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not report it again
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

struct Queue {
  cudaStream_t stream;
  // Scratch memory that lasts until the stream has passed this call's kernels.
  std::function<void*(size_t bytes)> allocate;

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), int64_t blocks, Arguments... arguments) const {
    if (blocks == 0) return;
    if (blocks > INT32_MAX) throw std::invalid_argument("the input needs more than 2^31 blocks");
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(blocks);  // only the first dimension goes past 65,535
    config.blockDim = dim3(kThreads);
    config.stream = stream;
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  void clear(void* memory, size_t bytes) const {
    if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, stream));
  }
};

}  // namespace hyperbolic::cuda
