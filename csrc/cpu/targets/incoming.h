// The incoming gradient of each distance. In a symmetric problem, the sum over a pair's orders.
#pragma once

#include "cpu/targets/target.h"

namespace hyperbolic {
namespace {

template <class T>
class Incoming : public Target {
 public:
  Incoming(const PairProblem& p, Arena& arena, int64_t)
      : matrix_(p.target), tiles_(arena.take<TilePair<T>>(1)), is_symmetric_(p.is_symmetric()) {}

  void enter(const Tile& tile) {
    if (is_symmetric_)
      tiles_->read(matrix_, tile);
    else
      read_tile(matrix_, tile, tiles_->forward);
  }

  template <class Real>
  HYPERBOLIC_INLINE Real at(int i, int j) const {
    const Real forward = read<Real>(tiles_->forward + i * kTile + j);
    return is_symmetric_ ? forward + read<Real>(tiles_->backward + i * kTile + j) : forward;
  }

 private:
  const Array& matrix_;
  TilePair<T>* tiles_;
  bool is_symmetric_;
};

}  // namespace
}  // namespace hyperbolic
