// The CUDA kernels' thread counts and tile shapes, which are fixed when they are compiled. The
// choices that are made at run time are in kernels/tuning.py, and arrive in the `Context`.
#pragma once

#include <cuda_runtime.h>

// This marks a function that only kernels call. It is always inlined.
#define HYPERBOLIC_DEVICE __device__ __forceinline__

namespace hyperbolic::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 128;  // per block, in every kernel

// Says how a tile of pairs is divided among a block's threads. Each thread has some consecutive
// rows and every `kAcross`th column, so `kAcross` threads share each row.
template <int kRowsPerThread, int kColumnsPerThread, int kThreadsAcross>
struct TileShape {
  static constexpr int kRowsEach = kRowsPerThread, kColumnsEach = kColumnsPerThread;
  static constexpr int kAcross = kThreadsAcross;
  static constexpr int kRows = kThreads / kAcross * kRowsEach, kColumns = kAcross * kColumnsEach;

  // These give the place in the tile of a thread's row r, and of its column k.
  HYPERBOLIC_DEVICE static int row(int r, int thread = threadIdx.x) {
    return unsigned(thread) / kAcross * kRowsEach + r;
  }
  HYPERBOLIC_DEVICE static int column(int k, int thread = threadIdx.x) {
    return unsigned(thread) % kAcross + k * kAcross;
  }
};

using ManyRows = TileShape<4, 4, 16>;      // 32 x 64, where each row belongs to one warp
using OneRow = TileShape<1, 1, kThreads>;  // 1 x 128, for so few rows that most of 32 would be idle

// The steps before and after the pairs take the same slots of rows as `ManyRows` does.
constexpr int kSlotRows = ManyRows::kRows, kLanesPerPoint = kThreads / kSlotRows;

// A packet is 16 bytes of a point. Shared memory holds a chunk of this many packets of each point.
constexpr int kPackets = 16;
// The two innermost loops of the sweep are unrolled so far.
constexpr int kPacketsPerTrip = 2, kColumnsPerTrip = 8;
// A multiprocessor should hold this many blocks of each kernel. With more, registers would spill.
constexpr int kBlocksWithGradient = 2, kBlocksWithoutGradient = 3, kBlocksOfFinish = 4;
// This is the shared memory of a multiprocessor on the card that is being compiled for.
#if __CUDA_ARCH__ == 750
constexpr int kSharedBytes = 64 * 1024;
#elif __CUDA_ARCH__ == 860 || __CUDA_ARCH__ == 890 || __CUDA_ARCH__ / 100 == 12
constexpr int kSharedBytes = 100 * 1024;
#else
constexpr int kSharedBytes = 164 * 1024;  // or more, which is room enough for every kernel
#endif

// In a row op or a step, each lane should have this many packets of a row.
constexpr int kPacketsPerLane = 4;
// A warp's rows must stay in cache between the passes, so they have at most this many elements.
constexpr int kMostElementsPerWarp = 2048;

}  // namespace hyperbolic::cuda
