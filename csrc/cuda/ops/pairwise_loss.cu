// `pairwise_loss` in CUDA. Each thread reads both orders of its pairs straight from the caller's
// targets. ops/pairwise_loss.h has the arguments, and cuda/sweep.h the kernel.
#include "cuda/launch_pairs.h"
#include "ops/pairwise_loss.h"

namespace hyperbolic::cuda {

template <class T>
struct TargetReader<StoredTarget, T> : MatrixReader {
  using MatrixReader::MatrixReader;
  using Value = BothOrders<T>;

  template <class Use>
  HYPERBOLIC_DEVICE void read(const Tile& tile, Use use) const {
    with_type(matrix.dtype, [&](auto zero) {
      using Element = decltype(zero);
      use([&](int i, int j) {
        return Value{T(entry<Element, false>(tile, i, j)), T(entry<Element, true>(tile, i, j))};
      });
    });
  }
};

HYPERBOLIC_CUDA_PAIR_OP(PairwiseLoss, "pairwise_loss");

}  // namespace hyperbolic::cuda
