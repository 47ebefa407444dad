// A tiny kernel from which a barrier or a bound can be left out, to show that the sanitizers see
// such faults through the emulation. The program's argument names the fault.
#include <cuda_runtime.h>

#include <string>
#include <vector>

// Each thread reads what a thread of its warp has written, and then what one of another warp has.
__global__ void exchange(int* out, unsigned count, bool syncs_warp, bool syncs_block) {
  __shared__ int first[128], second[128];
  first[threadIdx.x] = threadIdx.x;
  if (syncs_warp) __syncwarp();
  second[threadIdx.x] = first[threadIdx.x ^ 1];
  if (syncs_block) __syncthreads();
  if (threadIdx.x < count) out[threadIdx.x] = second[threadIdx.x ^ 32];
}

int main(int, char** argv) {
  const std::string fault = argv[1];
  std::vector<int> out(100);
  const cudaLaunchConfig_t config{dim3(1), dim3(128), nullptr};
  return cudaLaunchKernelEx(&config, exchange, out.data(), fault == "bound" ? 101 : 100,
                            fault != "warp barrier", fault != "block barrier");
}
