// Redirects the launches of the emulated CUDA kernels. cuda_builds.py puts this file before them.
//
// With OBSERVE, a launch goes to observer.cpp, which lets Python decide which blocks run. Without
// it, a launch does nothing, so that only the host's time is left.
#pragma once

#include <cuda_runtime.h>

namespace observer {

#ifdef OBSERVE

void report_launch(void* kernel, unsigned blocks, unsigned threads);
cudaError_t fill(void* at, int value, size_t bytes, cudaStream_t stream);

template <class... Parameters, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                   Arguments... arguments) {
  const auto [grid, block, stream] = *config;  // So there is no dynamic shared memory to report.
  emulation::grid_size = grid;
  emulation::kernel_call = [=] { kernel(arguments...); };
  report_launch(reinterpret_cast<void*>(kernel), grid.x, block.x);
  return cudaSuccess;
}

// With all its calls inlined, a place in a kernel has one chain of callers, as on the device.
#undef __global__
#define __global__ __attribute__((flatten, noinline))

#else

template <class... Arguments>
cudaError_t launch(Arguments...) {
  return cudaSuccess;
}

inline cudaError_t fill(void*, int, size_t, cudaStream_t) { return cudaSuccess; }

#endif

}  // namespace observer

#define cudaLaunchKernelEx observer::launch
#define cudaMemsetAsync observer::fill
