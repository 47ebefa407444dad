// The caller's matrix of targets for a symmetric problem, in any dtype.
#pragma once

#include "cuda/targets/target.h"

namespace hyperbolic::cuda {

template <class T>
class Stored : public Target {
 public:
  using Value = BothOrders<T>;

  __device__ __forceinline__ Stored(const PairProblem& p, const Rows& rows, Memory&)
      : matrix_(p.target), rows_(rows) {}

  template <class Use>
  __device__ __forceinline__ void read(const Tile& tile, Use use) const {
    with_type(matrix_.dtype, [&](auto zero) {
      const MatrixTile<decltype(zero)> stored(matrix_, rows_, tile);
      use([&](int i, int j) { return Value{T(stored.forward(i, j)), T(stored.backward(i, j))}; });
    });
  }

 private:
  const Array& matrix_;
  const Rows& rows_;
};

}  // namespace hyperbolic::cuda
