// Lets Python decide which blocks of the emulated CUDA kernels run. cuda_builds.py compiles this
// file in one unit with the kernels, before them.
//
// With OBSERVE, the compiler's coverage calls count how often a warp passes each place in a kernel.
// Without it, a launch does nothing, so that only the host's time is left.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <csetjmp>
#include <optional>
#include <vector>

namespace observer {

namespace py = pybind11;
using emulation::kMostThreads, emulation::kWarp;

#ifdef OBSERVE

// A place is the offset, in the kernel's code, of the return address of a coverage call.
constexpr size_t kMostBytes = 1 << 20;

struct Place {
  bool is_stop, is_pending;
  uint64_t passes;               // by warps
  unsigned lanes[kMostThreads];  // passes by each thread since the last barrier
};

struct List {
  size_t size, offsets[kMostBytes];
};

Place places[kMostBytes];
List seen, pending;  // `seen` is in the order of first passes.
uintptr_t kernel_start, kernel_size;
unsigned last_barrier;
std::jmp_buf gave_up;
py::handle python_side;  // this module, in which Python sets `on_launch` and `on_fill`

// Between two barriers, a warp passes a place as often as its busiest lane does.
__attribute__((no_sanitize_coverage)) void settle() {
  for (; pending.size; --pending.size) {
    Place& place = places[pending.offsets[pending.size - 1]];
    for (unsigned* warp = place.lanes; warp < place.lanes + kMostThreads; warp += kWarp) {
      unsigned most = 0;
      for (unsigned* lane = warp; lane < warp + kWarp; *lane++ = 0)
        most = *lane > most ? *lane : most;
      place.passes += most;
    }
    place.is_pending = false;
  }
}

extern "C" __attribute__((no_sanitize_coverage)) void __sanitizer_cov_trace_pc() {
  const size_t offset = uintptr_t(__builtin_return_address(0)) - kernel_start;
  if (offset >= kernel_size) return;
  Place& place = places[offset];
  if (place.is_stop) std::longjmp(gave_up, 1);
  if (last_barrier != emulation::block_barrier.generation) settle();
  last_barrier = emulation::block_barrier.generation;
  if (!place.is_pending) {
    if (!place.passes) seen.offsets[seen.size++] = offset;
    pending.offsets[pending.size++] = offset;
    place.is_pending = true;
  }
  ++place.lanes[emulation::current];
}

bool run_to_the_end() {
  if (setjmp(gave_up) == 0) return emulation::run_block(), true;
  for (auto& fiber : emulation::fibers) fiber = {};  // The next block makes new ones.
  for (auto& barrier : emulation::warp_barriers) barrier = {};
  emulation::block_barrier = {};
  return false;
}

using Passes = std::vector<std::pair<size_t, uint64_t>>;

// Returns each place that the block passed, and how often. It returns nothing if the block reached
// one of the `stops`.
std::optional<Passes> run_block(unsigned block, size_t size, const std::vector<size_t>& stops) {
  if (size > kMostBytes) throw std::length_error("the kernel is too long to observe");
  kernel_size = size;
  emulation::block_index = block;
  for (size_t stop : stops) places[stop].is_stop = true;
  const bool has_ended = run_to_the_end();
  for (size_t stop : stops) places[stop].is_stop = false;
  settle();
  Passes passes;
  for (size_t at = 0; at < seen.size; ++at)
    passes.emplace_back(seen.offsets[at], std::exchange(places[seen.offsets[at]].passes, 0));
  seen.size = 0;
  return has_ended ? std::optional(passes) : std::nullopt;
}

template <class... Parameters, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                   Arguments... arguments) {
  const auto [grid, block, stream] = *config;  // So there is no dynamic shared memory to report.
  emulation::grid_size = grid;
  emulation::kernel_call = [=] { kernel(arguments...); };
  kernel_start = uintptr_t(kernel);
  Dl_info library;
  dladdr(reinterpret_cast<void*>(kernel), &library);
  py::gil_scoped_acquire gil;
  python_side.attr("on_launch")(kernel_start - uintptr_t(library.dli_fbase), grid.x, block.x);
  return cudaSuccess;
}

cudaError_t fill(void* at, int value, size_t bytes, cudaStream_t stream) {
  py::gil_scoped_acquire gil;
  python_side.attr("on_fill")();
  return cudaMemsetAsync(at, value, bytes, stream);
}

PYBIND11_MODULE(_observer, module) {
  module.def("run_block", run_block);
  python_side = module;
}

// With all its calls inlined, a place in a kernel has one chain of callers, as on the device.
#undef __global__
#define __global__ __attribute__((flatten, noinline))

#else

template <class... Arguments>
cudaError_t launch(Arguments...) {
  return cudaSuccess;
}

cudaError_t fill(void*, int, size_t, cudaStream_t) { return cudaSuccess; }

#endif

}  // namespace observer

#define cudaLaunchKernelEx observer::launch
#define cudaMemsetAsync observer::fill
