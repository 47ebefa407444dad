// Runs the blocks of the emulated CUDA kernels that Python asks for, and counts what they do.
//
// GCC instruments the kernels twice. Its coverage calls tell how often a warp passes each place,
// and its calls to ThreadSanitizer tell of each load and store. This file takes both kinds of call.
#include "observer.h"

#include <dlfcn.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <csetjmp>
#include <optional>
#include <unordered_set>
#include <vector>

// The linker puts these at the two ends of the library.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace observer {

namespace py = pybind11;
using emulation::kMostThreads, emulation::kWarp;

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
uint64_t bytes_moved;                 // by this block, from and to global memory
std::unordered_set<uint64_t> loaded;  // the place and address of each load since the last barrier
std::jmp_buf gave_up;
py::handle python_side;  // this module, in which Python sets `on_launch` and `on_fill`

// Between two barriers, a warp passes a place as often as its busiest lane does.
void settle() {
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
  if (!loaded.empty()) loaded = std::unordered_set<uint64_t>();
}

extern "C" void __sanitizer_cov_trace_pc() {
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

// Counts an access by the code at `caller`. The threads' stacks and the shared memory are static
// variables of this library, so all that lies outside the library is global memory.
inline void count_access(const volatile void* address, size_t bytes, bool is_load, void* caller) {
  if (address >= __ehdr_start && address < _end) return;
  const size_t offset = uintptr_t(caller) - kernel_start;
  if (offset >= kernel_size) return;
  // When several threads load one address, it comes from L2 once.
  if (!is_load || loaded.insert(uintptr_t(address) * kMostBytes + offset).second)
    bytes_moved += bytes;
}

bool run_to_the_end() {
  if (setjmp(gave_up) == 0) return emulation::run_block(), true;
  for (auto& fiber : emulation::fibers) fiber = {};  // The next block makes new ones.
  for (auto& barrier : emulation::warp_barriers) barrier = {};
  emulation::block_barrier = {};
  return false;
}

using Passes = std::vector<std::pair<size_t, uint64_t>>;

// Returns how often the block passed each place, and the bytes that it moved. It returns nothing if
// the block reached one of the `stops`.
std::optional<std::pair<Passes, uint64_t>> run_block(unsigned block, size_t size,
                                                     const std::vector<size_t>& stops) {
  if (size > kMostBytes) throw std::length_error("the kernel is too long to observe");
  kernel_size = size;
  bytes_moved = 0;
  emulation::block_index = block;
  for (size_t stop : stops) places[stop].is_stop = true;
  const bool has_ended = run_to_the_end();
  for (size_t stop : stops) places[stop].is_stop = false;
  settle();
  Passes passes;
  for (size_t at = 0; at < seen.size; ++at)
    passes.emplace_back(seen.offsets[at], std::exchange(places[seen.offsets[at]].passes, 0));
  seen.size = 0;
  return has_ended ? std::optional(std::pair(passes, bytes_moved)) : std::nullopt;
}

void report_launch(void* kernel, unsigned blocks, unsigned threads) {
  kernel_start = uintptr_t(kernel);
  Dl_info library;
  dladdr(kernel, &library);
  py::gil_scoped_acquire gil;
  python_side.attr("on_launch")(kernel_start - uintptr_t(library.dli_fbase), blocks, threads);
}

cudaError_t fill(void* at, int value, size_t bytes, cudaStream_t) {
  py::gil_scoped_acquire gil;
  python_side.attr("on_fill")();
  memset(at, value, bytes);
  return cudaSuccess;
}

PYBIND11_MODULE(_observer, module) {
  module.def("run_block", run_block);
  python_side = module;
}

}  // namespace observer

// What follows stands in for ThreadSanitizer's library. One fiber runs at a time, so an atomic
// operation needs no protection.
#define LOADS(at, bytes) observer::count_access(at, bytes, true, __builtin_return_address(0))
#define STORES(at, bytes) observer::count_access(at, bytes, false, __builtin_return_address(0))

#define ACCESSES(bytes)                                   \
  void __tsan_read##bytes(void* at) { LOADS(at, bytes); } \
  void __tsan_write##bytes(void* at) { STORES(at, bytes); }

#define UPDATE(bits, name, result)                                                        \
  uint##bits##_t __tsan_atomic##bits##_##name(volatile void* at, uint##bits##_t x, int) { \
    STORES(at, bits / 8);                                                                 \
    const uint##bits##_t old = *static_cast<volatile uint##bits##_t*>(at);                \
    *static_cast<volatile uint##bits##_t*>(at) = result;                                  \
    return old;                                                                           \
  }

#define ATOMICS(bits)                                                       \
  uint##bits##_t __tsan_atomic##bits##_load(const volatile void* at, int) { \
    LOADS(at, bits / 8);                                                    \
    return *static_cast<const volatile uint##bits##_t*>(at);                \
  }                                                                         \
  UPDATE(bits, exchange, x)                                                 \
  UPDATE(bits, fetch_add, old + x)                                          \
  UPDATE(bits, fetch_or, old | x)

extern "C" {
void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}
void __tsan_read_range(void* at, size_t bytes) { LOADS(at, bytes); }
void __tsan_write_range(void* at, size_t bytes) { STORES(at, bytes); }
// clang-format off
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)
ATOMICS(8) ATOMICS(32) ATOMICS(64)
// clang-format on
}
