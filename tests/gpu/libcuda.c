// Stands in for NVIDIA's driver, so that Triton takes its real launch path with no GPU. It runs
// nothing, refuses what a GPU would refuse, and remembers the last launch.
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

int shared_limit;  // bytes per block; the test sets its card's
long launches;
CUlaunchConfig last_launch;
void (*on_launch)(const void* image, const char* name);  // for whoever wants to see each one

struct CUfunc_st {
  const void* image;  // Triton keeps it for as long as the kernel.
  const char* name;
};

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  if (config->blockDimX > 1024 || config->gridDimY > 65535 || config->sharedMemBytes > shared_limit)
    return CUDA_ERROR_INVALID_VALUE;
  ++launches;
  last_launch = *config;
  if (on_launch) on_launch(function->image, function->name);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = (CUmodule)image;
  return memcmp(image, "\177ELF", 4) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  *value = which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? shared_limit : 1;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

// Host memory passes for the device's.
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute, CUdeviceptr address) {
  *(CUdeviceptr*)value = address;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "refused by the stand-in driver";
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return *context = (CUcontext)1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int index) { return *device = index, CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = malloc(sizeof **function);
  **function = (struct CUfunc_st){module, strdup(name)};
  return CUDA_SUCCESS;
}

static CUresult accept(void) { return CUDA_SUCCESS; }

// The other calls that some version of Triton links to.
#define ACCEPT(call) __typeof__(call) call __attribute__((alias("accept")))
ACCEPT(cuCtxGetDevice);
ACCEPT(cuCtxGetLimit);
ACCEPT(cuCtxSetCurrent);
ACCEPT(cuCtxSetLimit);
ACCEPT(cuDevicePrimaryCtxRetain);
ACCEPT(cuDriverGetVersion);
ACCEPT(cuFuncSetAttribute);
ACCEPT(cuFuncSetCacheConfig);
ACCEPT(cuModuleUnload);
ACCEPT(cuStreamIsCapturing);
