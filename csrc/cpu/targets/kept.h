// Reads the target of targets/kept.h on the CPU, as a tile of flags: 1 for a pair that is kept, and
// 0 for one that is left out.
#pragma once

#include "cpu/targets/reader.h"
#include "targets/kept.h"

namespace hyperbolic {
namespace {

template <class T>
class TargetReader<Kept, T> : public ReaderBase {
 public:
  TargetReader(const PairProblem& p, const Kept& kept, Arena& arena, int64_t)
      : p_(p), kept_(kept), flags_(arena.take<T>(kTile * kTile)) {}

  // Most tiles leave nothing out, so only the rows that the previous tile changed are filled again.
  void enter(const Tile& tile) {
    for (; changed_rows_; changed_rows_ &= changed_rows_ - 1) {
      T* row = flags_ + __builtin_ctzll(changed_rows_) * kTile;
      for (int j = 0; j < kTile; j += kLanes<T>) store(row + j, Vec<T>(1));
    }
    for (int i = 0; i < tile.rows.count; ++i) {
      uint64_t columns = kept_.excluded_columns(p_, tile.segment, tile.rows.start + i,
                                                tile.columns.start, tile.columns.count);
      changed_rows_ |= uint64_t{columns != 0} << i;
      for (; columns; columns &= columns - 1) flags_[i * kTile + __builtin_ctzll(columns)] = 0;
    }
  }

  template <class Real>
  HYPERBOLIC_INLINE Real at(int i, int j) const {
    return read<Real>(flags_ + i * kTile + j);
  }

 private:
  const PairProblem& p_;
  const Kept& kept_;
  T* flags_;
  uint64_t changed_rows_ = ~uint64_t{0};
};

}  // namespace
}  // namespace hyperbolic
