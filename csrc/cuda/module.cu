// The module `hyperbolic._cuda`. A call leaves its device current, and the caller goes back through
// torch: going back with cudaSetDevice would start a context of 500 MB on a GPU that has none.
#include <tuple>

#include "bindings.h"
#include "cuda/launch.h"

namespace hyperbolic::cuda {
namespace {

// (device, stream, a function from a size in bytes to the address of scratch memory)
using Context = std::tuple<int, uintptr_t, py::function>;

struct Run {
  template <class Problem>
  void operator()(const Problem& p, const Context& context) const {
    const auto allocate = [&](size_t bytes) {
      py::gil_scoped_acquire gil;
      return reinterpret_cast<void*>(std::get<2>(context)(bytes).cast<uintptr_t>());
    };
    py::gil_scoped_release no_gil;
    check(cudaSetDevice(std::get<0>(context)));
    launch(p, Queue{reinterpret_cast<cudaStream_t>(std::get<1>(context)), allocate});
  }
};

// Throws if the driver is too old for this build, or the build has no code for the device.
void check_device(int device) {
  check(cudaSetDevice(device));
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, before_kernel<float, Ball<double>, Padded>));
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  define_ops<Context>(module, Run());
  module.def("check_device", check_device);
}

}  // namespace hyperbolic::cuda
