// `pairwise_loss` in CUDA. Each thread reads both orders of its pairs straight from the caller's
// targets. ops/pairwise_loss.h has the arguments, and cuda/sweep.h the kernel.
#include "cuda/launch_pairs.h"
#include "ops/pairwise_loss.h"

namespace hyperbolic::cuda {

template <class T>
class TargetReader<StoredTarget, T> : public ReaderBase {
 public:
  using Value = BothOrders<T>;

  HYPERBOLIC_DEVICE TargetReader(const PairProblem&, const StoredTarget& stored, const Rows& rows,
                                 Memory&)
      : matrix_(stored.values), rows_(rows) {}

  template <class Use>
  HYPERBOLIC_DEVICE void read(const Tile& tile, Use use) const {
    with_type(matrix_.dtype, [&](auto zero) {
      const MatrixTile<decltype(zero)> stored(matrix_, rows_, tile);
      use([&](int i, int j) { return Value{T(stored.forward(i, j)), T(stored.backward(i, j))}; });
    });
  }

 private:
  const Array& matrix_;
  const Rows& rows_;
};

HYPERBOLIC_CUDA_PAIR_OP(PairwiseLoss, "pairwise_loss");

}  // namespace hyperbolic::cuda
