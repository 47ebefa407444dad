// Whether a pair counts, or is left out.
#pragma once

#include "cuda/targets/target.h"
#include "exclusions.h"

namespace hyperbolic::cuda {

template <class T>
class Kept : public Target {
  static constexpr int kWordsPerRow = ManyRows::kColumns / 32;
  static constexpr int kWords = ManyRows::kRows * kWordsPerRow;
  static_assert(kWords <= kThreads && OneRow::kColumns <= 32 * kWords);

 public:
  using Value = bool;
  struct Memory {
    unsigned excluded[kWords];  // a bit for each pair; a lone row may have all the words
  };

  __device__ __forceinline__ Kept(const PairProblem& p, const Rows& rows, Memory& memory)
      : p_(p), rows_(rows), memory_(memory) {}

  __device__ __forceinline__ void enter(const Tile& tile) const {
    const int word = threadIdx.x, i = rows_.count == 1 ? 0 : word / kWordsPerRow;
    const int j = 32 * (word - i * kWordsPerRow);
    if (word >= kWords) return;
    memory_.excluded[word] =
        i < rows_.count && j < tile.columns
            ? excluded_columns(p_, rows_.segment, rows_.first + i, tile.first_column + j,
                               smaller(tile.columns - j, 32))
            : 0;
  }

  template <class Use>
  __device__ __forceinline__ void read(const Tile&, Use use) const {
    use([&](int i, int j) { return !(memory_.excluded[i * kWordsPerRow + j / 32] >> j % 32 & 1); });
  }

 private:
  const PairProblem& p_;
  const Rows& rows_;
  Memory& memory_;
};

}  // namespace hyperbolic::cuda
