// Path lengths in a tree, from depths in preorder: a path needs the least depth between its ends.
//
// Within the home tile, which holds the block's rows, a table gives that. Any other path leaves
// home at one edge, and the tiles come outward from there, so the rest is a running minimum.
#pragma once

#include "cuda/targets/target.h"

namespace hyperbolic::cuda {

template <class T>
class TreePaths : public Target {
  static constexpr int kRows = ManyRows::kRows, kColumns = ManyRows::kColumns;
  static_assert(kColumns == 2 * kWarp && kRows == kWarp);

 public:
  using Value = T;
  static constexpr int kOrders = 2;

  // Floats hold any depth up to 2^23 exactly, and doubles would not fit.
  struct Memory {
    float home[kColumns];                 // its words' depths
    uint8_t shallowest[kColumns][kRows];  // the word with the least depth, for each pair at home
    float to_edge[2]
                 [kRows];   // a row's least depth on the way to the tiles after home, or before it
    float depth[kColumns];  // of this tile's words
    float from_edge[kColumns];  // their least depth on the way from home's edge
  };

  __device__ __forceinline__ TreePaths(const PairProblem& p, const Rows& rows, Memory& memory)
      : memory_(memory),
        depths_(p.depth + rows.position),
        words_(rows.columns),
        home_(rows.first / kColumns * kColumns),
        first_row_(rows.first % kColumns) {}

  __device__ __forceinline__ void start(const Tile& tile) {
    if (threadIdx.x < kColumns) memory_.home[threadIdx.x] = depth(home_ + threadIdx.x);
    __syncthreads();
    if (threadIdx.x < 2 * kRows) walk_home(threadIdx.x % kRows, threadIdx.x >= kRows);
    if (threadIdx.x >= kWarp) return;
    // A share may begin far from home.
    lowest_after_ = lowest_of(home_ + kColumns, tile.first_column);
    lowest_before_ = lowest_of(tile.first_column + kColumns + 1, home_ + 1);
  }

  // One warp scans the tile away from home, two words a lane.
  __device__ __forceinline__ void enter(const Tile& tile) {
    if (threadIdx.x >= kWarp || int(tile.first_column) == home_) return;
    const bool is_before = int(tile.first_column) < home_;
    const int lane = threadIdx.x, near = is_before ? kColumns - 1 - 2 * lane : 2 * lane,
              far = near ^ 1;
    const float near_depth = depth(tile.first_column + near),
                far_depth = depth(tile.first_column + far);
    const float at_near = is_before ? depth(tile.first_column + near + 1) : near_depth;
    float at_far = smaller(at_near, is_before ? near_depth : far_depth);
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      at_far = smaller(at_far, __shfl_up_sync(~0u, at_far, step));
    }
    const float passed = is_before ? lowest_before_ : lowest_after_;
    const float nearer = __shfl_up_sync(~0u, at_far, 1),
                whole = __shfl_sync(~0u, at_far, kWarp - 1);
    memory_.depth[near] = near_depth;
    memory_.depth[far] = far_depth;
    memory_.from_edge[near] = smaller(passed, lane == 0 ? at_near : smaller(nearer, at_near));
    memory_.from_edge[far] = smaller(passed, at_far);
    lowest_before_ = is_before ? smaller(passed, whole) : lowest_before_;
    lowest_after_ = is_before ? lowest_after_ : smaller(passed, whole);
  }

  template <class Use>
  __device__ __forceinline__ void read(const Tile& tile, Use use) const {
    const float* at_home = memory_.home;
    if (int(tile.first_column) == home_) {
      use([&](int i, int j) {
        const float lowest = at_home[memory_.shallowest[j][i]];
        return T(first_row_ + i == j ? 0
                                     : path_length(at_home[first_row_ + i], at_home[j], lowest));
      });
    } else {
      const float* to_edge = memory_.to_edge[int(tile.first_column) < home_];
      use([&](int i, int j) {
        const float lowest = ::fminf(to_edge[i], memory_.from_edge[j]);
        return T(path_length(at_home[first_row_ + i], memory_.depth[j], lowest));
      });
    }
  }

 private:
  // Beyond the end it repeats the last word's, which no pair uses.
  __device__ __forceinline__ float depth(int word) const {
    return int(depths_[smaller(word, words_ - 1)]);
  }

  // From row i to one of home's edges. A path passes the words after its earlier end, up to its
  // later one.
  __device__ __forceinline__ void walk_home(int i, bool is_backward) const {
    float lowest = INFINITY;
    int shallowest = 0;
    if (!is_backward) memory_.shallowest[first_row_ + i][i] = 0;
    const int step = is_backward ? -1 : 1;
#pragma unroll 1
    for (int word = first_row_ + i + !is_backward; word >= 0 && word < kColumns; word += step) {
      if (memory_.home[word] < lowest) lowest = memory_.home[word], shallowest = word;
      if (word >= is_backward) memory_.shallowest[word - is_backward][i] = shallowest;
    }
    memory_.to_edge[is_backward][i] = lowest;
  }

  // Of the words from `first` to before `end`, by a whole warp.
  __device__ __forceinline__ float lowest_of(int first, int end) const {
    float lowest = INFINITY;
#pragma unroll 1
    for (int word = first + threadIdx.x; word < end; word += kWarp) {
      lowest = smaller(lowest, depth(word));
    }
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      lowest = smaller(lowest, __shfl_xor_sync(~0u, lowest, step));
    }
    return lowest;
  }

  Memory& memory_;
  const int64_t* const depths_;
  const int words_, home_;
  const int first_row_;                         // within home
  float lowest_after_ = 0, lowest_before_ = 0;  // between home and the next tile on each side
};

}  // namespace hyperbolic::cuda
