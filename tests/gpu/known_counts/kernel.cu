// The first kernel of __init__.py, in CUDA. Its only float64 instructions are those of `advance`.
#include <cuda_runtime.h>

__device__ __forceinline__ double advance(double x, int trips) {
  for (int trip = 0; trip < trips; ++trip) x = x * x + 0.25;
  return x;
}

__global__ void known_kernel(double* values, const int* rounds, int long_run, int short_run,
                             unsigned stored) {
  __shared__ double staged[128];
  staged[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  double x = staged[127 - threadIdx.x];
  for (int round = 0; round < rounds[blockIdx.x]; ++round) {
    x = advance(x, long_run);
    if (round % 8 == 7) x = advance(x, short_run);
    // The one lane that takes this branch costs its warp's 32 instructions.
    if (threadIdx.x == 0) x = advance(x, long_run);
  }
  if (threadIdx.x < stored) values[threadIdx.x] = x;
}

#ifndef __CUDACC__
extern "C" __attribute__((visibility("default"))) void launch_known_kernel(
    int blocks, double* values, const int* rounds, int long_run, int short_run, unsigned stored) {
  const cudaLaunchConfig_t config{dim3(blocks), dim3(128), nullptr};
  cudaLaunchKernelEx(&config, known_kernel, values, rounds, long_run, short_run, stored);
}
#endif
