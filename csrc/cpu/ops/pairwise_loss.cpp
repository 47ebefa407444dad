// `pairwise_loss` on the CPU. Its reader copies in each tile of the caller's targets, along with
// the mirror image. ops/pairwise_loss.h has the arguments, and cpu/pairs.h the kernel.
#include "ops/pairwise_loss.h"
#include "cpu/pairs.h"

namespace hyperbolic {
namespace {

template <class T>
struct TargetReader<StoredTarget, T> : MatrixReader<T> {
  using MatrixReader<T>::MatrixReader;

  void enter(const Tile& tile) {
    MatrixReader<T>::enter(tile);
    // The pair of a point with itself has only one order, so the other is left out.
    for (int i = 0; tile.is_diagonal && i < tile.rows.count; ++i) {
      this->tiles->backward[i * kTile + i] = -1;
    }
  }

  template <class Real>
  HYPERBOLIC_INLINE BothOrders<Real> at(int i, int j) const {
    return {read<Real>(this->tiles->forward + i * kTile + j),
            read<Real>(this->tiles->backward + i * kTile + j)};
  }
};

}  // namespace

HYPERBOLIC_CPU_PAIR_OP(PairwiseLoss, "pairwise_loss");

}  // namespace hyperbolic
