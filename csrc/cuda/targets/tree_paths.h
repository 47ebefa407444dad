// Reads the target of targets/tree_paths.h in CUDA. The path between the words i < j needs the
// least depth of the words i + 1 to j.
//
// The diagonal tile is the one whose columns include the block's rows. For its pairs, a table says
// which word has the least depth. For any other tile, the range of words has two parts: from the
// row to the diagonal tile's edge, and from that edge to the column. The first is computed once for
// each row. The tiles come outward from the diagonal, so the second is a running minimum.
#pragma once

#include "cuda/targets/reader.h"
#include "targets/tree_paths.h"

namespace hyperbolic::cuda {

template <class T>
class TargetReader<TreePaths, T> : public ReaderBase {
  static constexpr int kRows = ManyRows::kRows, kColumns = ManyRows::kColumns;
  static_assert(kColumns == 2 * kWarp && kRows == kWarp);

 public:
  using Value = T;

  // Floats hold any depth up to 2^23 exactly, and doubles would not fit.
  struct Memory {
    float diagonal[kColumns];             // the depths of the diagonal tile's words
    uint8_t shallowest[kColumns][kRows];  // for each of its pairs, the word with the least depth
    // This is each row's least depth up to that tile's last edge, and back to its first.
    float to_edge[2][kRows];
    float depth[kColumns];      // of the current tile's words
    float from_edge[kColumns];  // the least depth between each of those and the diagonal tile
  };

  HYPERBOLIC_DEVICE TargetReader(const PairProblem&, const TreePaths& tree, const Rows& rows,
                                 Memory& memory)
      : memory_(memory),
        depths_(tree.depth + rows.position),
        words_(rows.columns),
        diagonal_(rows.first / kColumns * kColumns),
        first_row_(rows.first % kColumns) {}

  HYPERBOLIC_DEVICE void start(const Tile& tile) {
    if (threadIdx.x < kColumns) memory_.diagonal[threadIdx.x] = depth(diagonal_ + threadIdx.x);
    __syncthreads();
    if (threadIdx.x < 2 * kRows) walk_diagonal(threadIdx.x % kRows, threadIdx.x >= kRows);
    if (threadIdx.x >= kWarp) return;
    // A split may begin far from the diagonal, so the words in between are scanned first.
    lowest_after_ = lowest_of(diagonal_ + kColumns, tile.first_column);
    lowest_before_ = lowest_of(tile.first_column + kColumns + 1, diagonal_ + 1);
  }

  // One warp takes the running minimum over the tile, away from the diagonal, with two words a
  // lane.
  HYPERBOLIC_DEVICE void enter(const Tile& tile) {
    if (threadIdx.x >= kWarp || int(tile.first_column) == diagonal_) return;
    const bool is_before = int(tile.first_column) < diagonal_;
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
  HYPERBOLIC_DEVICE void read(const Tile& tile, Use use) const {
    const float* on_diagonal = memory_.diagonal;
    if (int(tile.first_column) == diagonal_) {
      use([&](int i, int j) {
        const float lowest = on_diagonal[memory_.shallowest[j][i]];
        return T(first_row_ + i == j
                     ? 0
                     : path_length(on_diagonal[first_row_ + i], on_diagonal[j], lowest));
      });
    } else {
      const float* to_edge = memory_.to_edge[int(tile.first_column) < diagonal_];
      use([&](int i, int j) {
        const float lowest = ::fminf(to_edge[i], memory_.from_edge[j]);
        return T(path_length(on_diagonal[first_row_ + i], memory_.depth[j], lowest));
      });
    }
  }

 private:
  // Beyond the last word this repeats that word's depth, which no pair uses.
  HYPERBOLIC_DEVICE float depth(int word) const { return int(depths_[smaller(word, words_ - 1)]); }

  // Walks from row i to one edge of the diagonal tile, and fills in the table and `to_edge`.
  HYPERBOLIC_DEVICE void walk_diagonal(int i, bool is_backward) const {
    float lowest = INFINITY;
    int shallowest = 0;
    if (!is_backward) memory_.shallowest[first_row_ + i][i] = 0;
    const int step = is_backward ? -1 : 1;
#pragma unroll 1
    for (int word = first_row_ + i + !is_backward; word >= 0 && word < kColumns; word += step) {
      if (memory_.diagonal[word] < lowest) lowest = memory_.diagonal[word], shallowest = word;
      if (word >= is_backward) memory_.shallowest[word - is_backward][i] = shallowest;
    }
    memory_.to_edge[is_backward][i] = lowest;
  }

  // Returns the least depth of the words from `first` to before `end`. A whole warp must call this.
  HYPERBOLIC_DEVICE float lowest_of(int first, int end) const {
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
  const int words_;
  const int diagonal_;   // the first column of the diagonal tile
  const int first_row_;  // the block's first row, counted from that column
  // These are the least depths between the diagonal tile and the next tile on each side.
  float lowest_after_ = 0, lowest_before_ = 0;
};

}  // namespace hyperbolic::cuda
