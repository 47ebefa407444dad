// Reads the target of targets/kept.h in CUDA. Before each tile, the block fills a bit mask of the
// pairs that are left out, with a thread for each word of 32 columns.
#pragma once

#include "cuda/targets/reader.h"
#include "targets/kept.h"

namespace hyperbolic::cuda {

template <class T>
class TargetReader<Kept, T> : public ReaderBase {
  static constexpr int kWordsPerRow = ManyRows::kColumns / 32;
  static constexpr int kWords = ManyRows::kRows * kWordsPerRow;
  static_assert(kWords <= kThreads && OneRow::kColumns <= 32 * kWords);

 public:
  using Value = bool;
  struct Memory {
    // This has a bit for each pair. The single row of a `OneRow` tile runs on through the words.
    unsigned excluded[kWords];
  };

  HYPERBOLIC_DEVICE TargetReader(const PairProblem& p, const Kept& kept, const Rows& rows,
                                 Memory& memory)
      : p_(p), kept_(kept), rows_(rows), memory_(memory) {}

  HYPERBOLIC_DEVICE void enter(const Tile& tile) const {
    const int word = threadIdx.x, i = rows_.count == 1 ? 0 : word / kWordsPerRow;
    const int j = 32 * (word - i * kWordsPerRow);
    if (word >= kWords) return;
    memory_.excluded[word] =
        i < rows_.count && j < tile.columns
            ? kept_.excluded_columns(p_, rows_.segment, rows_.first + i, tile.first_column + j,
                                     smaller(tile.columns - j, 32))
            : 0;
  }

  template <class Use>
  HYPERBOLIC_DEVICE void read(const Tile&, Use use) const {
    use([&](int i, int j) { return !(memory_.excluded[i * kWordsPerRow + j / 32] >> j % 32 & 1); });
  }

 private:
  const PairProblem& p_;
  const Kept& kept_;
  const Rows& rows_;
  Memory& memory_;
};

}  // namespace hyperbolic::cuda
