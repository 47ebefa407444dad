// `pairwise_loss` on the CPU. Its reader copies in each tile of the caller's targets, along with
// the mirror image. ops/pairwise_loss.h has the arguments, and cpu/pairs.h the kernel.
#include "ops/pairwise_loss.h"
#include "cpu/pairs.h"

namespace hyperbolic {
namespace {

template <class T>
class TargetReader<StoredTarget, T> : public ReaderBase {
 public:
  TargetReader(const PairProblem&, const StoredTarget& stored, Arena& arena, int64_t)
      : matrix_(stored.values), tiles_(arena.take<TilePair<T>>(1)) {}

  void enter(const Tile& tile) {
    tiles_->read(matrix_, tile);
    // The pair of a point with itself has only one order, so the other is left out.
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

HYPERBOLIC_CPU_PAIR_OP(PairwiseLoss, "pairwise_loss");

}  // namespace hyperbolic
