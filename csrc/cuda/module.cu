// The module `hyperbolic._cuda`, which passes each call on to the launcher that a file of cuda/ops/
// has registered.
//
// A call leaves its device current, and Python restores the earlier one through torch. Restoring it
// here, by cudaSetDevice, would start a context of 500 MB on a GPU that has none.
#include "cuda/context.h"
#include "python.h"

namespace hyperbolic::cuda {

// `allocator` is a Python function from a number of bytes to an address.
static void* allocate_in_python(void* allocator, size_t bytes) {
  py::gil_scoped_acquire gil;
  const py::handle function(static_cast<PyObject*>(allocator));
  return reinterpret_cast<void*>(function(bytes).cast<uintptr_t>());
}

__global__ void empty_kernel() {}

PYBIND11_MODULE(_cuda, module) {
  module.def("run", [](const char* kernel, const py::dict& arguments, const py::tuple& torch_types,
                       int device, uintptr_t stream, py::function allocator, int64_t blocks,
                       int64_t least_tiles, int64_t short_segment, int64_t few_rows) {
    require(least_tiles > 0, "cuda_least_tiles", "must be positive");
    Context::check(cudaSetDevice(device));
    run_from_python(kernel, arguments, torch_types,
                    {reinterpret_cast<cudaStream_t>(stream), allocate_in_python, allocator.ptr(),
                     blocks, least_tiles, short_segment, few_rows});
  });
  // This throws if the driver is too old for this build, or the build has no code for the device.
  module.def("check_device", [](int device) {
    Context::check(cudaSetDevice(device));
    cudaFuncAttributes attributes;
    Context::check(cudaFuncGetAttributes(&attributes, empty_kernel));
  });
}

}  // namespace hyperbolic::cuda
