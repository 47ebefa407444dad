// The caller's matrix of targets for a symmetric problem, in any dtype.
#pragma once

#include "cpu/targets/target.h"

namespace hyperbolic {
namespace {

template <class T>
class Stored : public Target {
 public:
  Stored(const PairProblem& p, Arena& arena, int64_t)
      : matrix_(p.target), tiles_(arena.take<TilePair<T>>(1)) {}

  void enter(const Tile& tile) {
    tiles_->read(matrix_, tile);
    // A point and itself have one order only.
    for (int i = 0; tile.is_diagonal && i < tile.rows.count; ++i) {
      tiles_->backward[i * kTile + i] = -1;
    }
  }

  template <class Real>
  HYPERBOLIC_INLINE BothOrders<Real> at(int i, int j) const {
    return {read<Real>(tiles_->forward + i * kTile + j),
            read<Real>(tiles_->backward + i * kTile + j)};
  }

 private:
  const Array& matrix_;
  TilePair<T>* tiles_;
};

}  // namespace
}  // namespace hyperbolic
