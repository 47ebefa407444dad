// The kernel of __init__.py, in CUDA. Its only float64 instructions are those of `advance`.
#include <cuda_runtime.h>

__device__ __forceinline__ double advance(double x, int trips) {
  for (int trip = 0; trip < trips; ++trip) x = x * x + 0.25;
  return x;
}

__global__ void known_kernel(double* values, const int* rounds, int long_run, int short_run) {
  double x = values[threadIdx.x];
  for (int round = 0; round < rounds[blockIdx.x]; ++round) {
    x = advance(x, long_run);
    if (round % 8 == 7) x = advance(x, short_run);
    // The one lane that takes this branch costs its warp's 32 instructions.
    if (threadIdx.x == 0) x = advance(x, long_run);
  }
  values[threadIdx.x] = x;
}

#ifndef __CUDACC__
PYBIND11_MODULE(_cuda, module) {
  module.def("launch", [](const std::vector<int>& rounds, int long_run, int short_run) {
    std::vector<double> values(128);
    const cudaLaunchConfig_t config{dim3(rounds.size()), dim3(128), nullptr};
    cudaLaunchKernelEx(&config, known_kernel, values.data(), rounds.data(), long_run, short_run);
  });
}
#endif
