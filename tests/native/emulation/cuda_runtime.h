// As much of CUDA as the kernels use, on the CPU. With this folder on the include path, a host
// compiler builds the real kernels and launchers.
//
// Blocks run one after another. A block's threads are fibers that run until a barrier or a shuffle.
// ThreadSanitizer is told that only barriers order them, so it reports a missing barrier whatever
// order the fibers took. It cannot see races between blocks.
#pragma once

#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <mutex>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define EMULATION_TSAN(call) call
#else
#define EMULATION_TSAN(call)
#endif
#define EMULATION_UNSEEN __attribute__((noinline, no_sanitize("thread")))

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};

namespace emulation {

constexpr unsigned kMostThreads = 128, kWarp = 32;

struct Barrier {
  unsigned arrived, generation;
  char order[2];  // for ThreadSanitizer; two, since a thread can be a generation ahead
};

struct Fiber {
  ucontext_t start;
  void* jump[5];  // This is where a fiber goes on, once it has started.
  bool has_started;
  void* sanitizer;
  const Barrier* waits_at;
  unsigned generation;
  bool is_done;
  uint64_t offered[2];
};

inline Fiber fibers[kMostThreads], scheduler;
inline Barrier block_barrier, warp_barriers[kMostThreads / kWarp];
inline bool block_votes[2];
inline unsigned current;
inline dim3 block_index, grid_size;
inline std::function<void()> kernel_call;
inline char block_start, block_end;
inline std::mutex device_lock;
inline int launches;

EMULATION_UNSEEN inline dim3 thread_index() { return current; }

// A jump may not start in the function that it ends in. AddressSanitizer would take this one for an
// exit from every function on the stack.
EMULATION_UNSEEN __attribute__((no_sanitize("address"))) inline void resume(Fiber& fiber) {
  if (fiber.has_started) __builtin_longjmp(fiber.jump, 1);
  setcontext(&fiber.start);
}

// `swapcontext` would do this with a system call, which would take most of a block's time.
EMULATION_UNSEEN inline void switch_to(Fiber& from, Fiber& to) {
  EMULATION_TSAN(__tsan_switch_to_fiber(to.sanitizer, __tsan_switch_to_fiber_no_sync));
  from.has_started = true;
  if (__builtin_setjmp(from.jump) == 0) resume(to);
}

EMULATION_UNSEEN inline void wait(Barrier& barrier, unsigned threads) {
  if (++barrier.arrived == threads) {
    barrier.arrived = 0;
    ++barrier.generation;
    return;
  }
  Fiber& self = fibers[current];
  self.waits_at = &barrier;
  self.generation = barrier.generation;
  switch_to(self, scheduler);
}

EMULATION_UNSEEN inline void sync(Barrier& barrier, unsigned threads) {
  [[maybe_unused]] char* order = &barrier.order[barrier.generation % 2];
  EMULATION_TSAN(__tsan_release(order));
  wait(barrier, threads);
  EMULATION_TSAN(__tsan_acquire(order));
}

EMULATION_UNSEEN inline void sync_warp() { sync(warp_barriers[current / kWarp], kWarp); }

// Returns whether any thread of the block voted.
EMULATION_UNSEEN inline bool sync_block(bool vote) {
  const unsigned turn = block_barrier.generation % 2;
  if (block_barrier.arrived == 0) block_votes[turn] = false;
  block_votes[turn] |= vote;
  sync(block_barrier, kMostThreads);
  return block_votes[turn];
}

// A shuffle orders no memory on a GPU, so ThreadSanitizer is not told of it.
EMULATION_UNSEEN inline uint64_t exchange(uint64_t bits, unsigned lane) {
  const unsigned warp = current / kWarp, turn = warp_barriers[warp].generation % 2;
  fibers[current].offered[turn] = bits;
  wait(warp_barriers[warp], kWarp);
  return fibers[warp * kWarp + lane].offered[turn];
}

EMULATION_UNSEEN inline unsigned ballot(bool vote) {
  const unsigned warp = current / kWarp, turn = warp_barriers[warp].generation % 2;
  exchange(vote, 0);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < kWarp; ++lane)
    votes |= fibers[warp * kWarp + lane].offered[turn] << lane;
  return votes;
}

EMULATION_UNSEEN inline void fiber_main() {
  for (;;) {
    EMULATION_TSAN(__tsan_acquire(&block_start));
    kernel_call();
    EMULATION_TSAN(__tsan_release(&block_end));
    fibers[current].is_done = true;
    switch_to(fibers[current], scheduler);
  }
}

EMULATION_UNSEEN inline void create(Fiber& fiber) {
  constexpr size_t kStackBytes = 1 << 17;
  alignas(64) static char stacks[kMostThreads][kStackBytes];
  getcontext(&fiber.start);
  fiber.start.uc_stack = {stacks[&fiber - fibers], 0, kStackBytes};
  makecontext(&fiber.start, fiber_main, 0);
  fiber.sanitizer = &fiber;
  EMULATION_TSAN(fiber.sanitizer = __tsan_create_fiber(0));
}

EMULATION_UNSEEN inline void run_block() {
  EMULATION_TSAN(scheduler.sanitizer = __tsan_get_current_fiber());
  for (Fiber& fiber : fibers) {
    if (!fiber.sanitizer) create(fiber);
    fiber.is_done = false;
  }
  EMULATION_TSAN(__tsan_release(&block_start));
  for (unsigned running = kMostThreads; running > 0;) {
    bool has_moved = false;
    for (current = 0; current < kMostThreads; ++current) {
      Fiber& fiber = fibers[current];
      if (fiber.is_done || (fiber.waits_at && fiber.waits_at->generation == fiber.generation))
        continue;
      fiber.waits_at = nullptr;
      switch_to(scheduler, fiber);
      running -= fiber.is_done;
      has_moved = true;
    }
    if (!has_moved) {
      std::fputs("emulated CUDA: some threads never reach a barrier or a shuffle\n", stderr);
      std::abort();
    }
  }
  EMULATION_TSAN(__tsan_acquire(&block_end));
}

}  // namespace emulation

#define threadIdx (emulation::thread_index())
#define blockIdx (emulation::block_index)
inline const dim3& gridDim = emulation::grid_size;

inline void __syncthreads() { emulation::sync_block(false); }
inline int __syncthreads_or(int vote) { return emulation::sync_block(vote); }
inline void __syncwarp() { emulation::sync_warp(); }
inline void __threadfence() {}
inline int __ffs(int bits) { return __builtin_ffs(bits); }
template <class Integer>
Integer atomicAdd(Integer* at, Integer value) {
  return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}
inline unsigned atomicOr(unsigned* at, unsigned value) {
  return __atomic_fetch_or(at, value, __ATOMIC_RELAXED);
}

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  if (mask != ~0u) std::abort();
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulation::exchange(bits, lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned step) {
  return __shfl_sync(mask, value, (threadIdx.x ^ step) % emulation::kWarp);
}

// The first lanes keep their own value.
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned step) {
  const unsigned lane = threadIdx.x % emulation::kWarp;
  return __shfl_sync(mask, value, lane < step ? lane : lane - step);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  if (mask != ~0u) std::abort();
  return emulation::ballot(vote);
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
using cudaStream_t = struct Stream*;
struct cudaFuncAttributes {};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  if (config->gridDim.x == 0 || config->blockDim.x != emulation::kMostThreads)
    return cudaErrorInvalidConfiguration;
  const std::lock_guard<std::mutex> lock(emulation::device_lock);
  ++emulation::launches;
  emulation::grid_size = config->gridDim;
  emulation::kernel_call = [=] { kernel(arguments...); };
  // Out of order, as a GPU may run them: the odd blocks, and then the even ones.
  for (unsigned first : {1, 0}) {
    for (unsigned block = first; block < config->gridDim.x; block += 2) {
      emulation::block_index = block;
      emulation::run_block();
    }
  }
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* at, int value, size_t bytes, cudaStream_t) {
  memset(at, value, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
  return cudaSuccess;
}
