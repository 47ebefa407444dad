// The incoming gradient of each distance. In a symmetric problem, the sum over a pair's orders.
#pragma once

#include <stdexcept>

#include "cuda/targets/target.h"

namespace hyperbolic::cuda {

template <class T>
class Incoming : public Target {
 public:
  using Value = T;

  static void check(const PairProblem& p) {
    if (p.target.dtype != p.x.dtype) throw std::invalid_argument("grad has the wrong dtype");
  }

  __device__ __forceinline__ Incoming(const PairProblem& p, const Rows& rows, Memory&)
      : p_(p), rows_(rows) {}

  template <class Use>
  __device__ __forceinline__ void read(const Tile& tile, Use use) const {
    const MatrixTile<T> grad(p_.target, rows_, tile);
    if (p_.is_symmetric())
      use([&](int i, int j) { return grad.forward(i, j) + grad.backward(i, j); });
    else
      use([&](int i, int j) { return grad.forward(i, j); });
  }

 private:
  const PairProblem& p_;
  const Rows& rows_;
};

}  // namespace hyperbolic::cuda
