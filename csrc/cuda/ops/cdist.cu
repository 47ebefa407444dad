// `cdist` and its backward pass in CUDA. ops/cdist.h has their arguments, and cuda/sweep.h the
// kernel that calls these classes.
#include "cuda/launch_pairs.h"
#include "ops/cdist.h"

namespace hyperbolic::cuda {

// Each thread writes the values of its pairs straight to the caller's matrix.
template <class T, class Shape>
class Reducer<Write, T, Shape> : public ReducerBase {
 public:
  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const Write& write, Memory&) : out_(write.out) {}

  HYPERBOLIC_DEVICE void start(const Rows& rows) {
    first_row_ = out_.at<T>(rows.segment, rows.first);
  }
  HYPERBOLIC_DEVICE void enter(const Tile& tile) { corner_ = first_row_ + tile.first_column; }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, NoValue) const {
    if (visit.is_fast) corner_[visit.i * out_.stride[1] + visit.j] = visit.value;
    return {};
  }

  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, NoValue) const {
    corner_[visit.i * out_.stride[1] + visit.j] = T(visit.value);
    return {};
  }

 private:
  const Array& out_;
  T *first_row_, *corner_;
};

template <class T>
struct TargetReader<IncomingGradient, T> : MatrixReader {
  using MatrixReader::MatrixReader;
  using Value = T;

  static void check(const PairProblem& p, const IncomingGradient& incoming) {
    require(incoming.grad.dtype == p.x.dtype, "grad", "has the wrong dtype");
  }

  template <class Use>
  HYPERBOLIC_DEVICE void read(const Tile& tile, Use use) const {
    if (p.is_symmetric())
      use([&](int i, int j) { return entry<T, false>(tile, i, j) + entry<T, true>(tile, i, j); });
    else
      use([&](int i, int j) { return entry<T, false>(tile, i, j); });
  }
};

HYPERBOLIC_CUDA_PAIR_OP(Cdist, "cdist");
HYPERBOLIC_CUDA_PAIR_OP(CdistBackward, "cdist_backward");

}  // namespace hyperbolic::cuda
