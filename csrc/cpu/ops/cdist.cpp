// `cdist` and its backward pass on the CPU. ops/cdist.h has their arguments, and cpu/pairs.h the
// kernel that calls these classes.
#include "ops/cdist.h"
#include "cpu/pairs.h"

namespace hyperbolic {
namespace {

// Collects a tile's values, and then writes them out. A symmetric problem visits only the upper
// triangle, so each tile is also written as its mirror image.
template <class T>
class Reducer<Write, T> : public ReducerBase {
 public:
  using Memory = TilePair<T>;

  Reducer(const PairProblem& p, const Write& write, Memory& memory)
      : is_symmetric_(p.is_symmetric()), out_(write.out), values_(memory) {}

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, NoValue) const {
    store(values_.forward + visit.i * kTile + visit.j, visit.value);
    return {};
  }

  Term<double> add(const ExactVisit& visit, NoValue) const {
    values_.forward[visit.i * kTile + visit.j] = visit.value;
    return {};
  }

  void merge(const Tile& tile) {
    if (tile.is_diagonal) mirror_triangle(values_.forward, tile.rows.count);
    write_tile(values_.forward, tile, out_);
    if (is_symmetric_ && !tile.is_diagonal) {
      transpose(values_.forward, kTile, tile.rows.count, tile.columns.count, values_.backward,
                kTile);
      write_tile(values_.backward, tile.mirrored(), out_);
    }
  }

 private:
  bool is_symmetric_;
  const Array& out_;
  Memory& values_;
};

template <class T>
struct TargetReader<IncomingGradient, T> : MatrixReader<T> {
  using MatrixReader<T>::MatrixReader;

  template <class Real>
  HYPERBOLIC_INLINE Real at(int i, int j) const {
    const Real forward = read<Real>(this->tiles->forward + i * kTile + j);
    return this->is_symmetric ? forward + read<Real>(this->tiles->backward + i * kTile + j)
                              : forward;
  }
};

}  // namespace

HYPERBOLIC_CPU_PAIR_OP(Cdist, "cdist");
HYPERBOLIC_CPU_PAIR_OP(CdistBackward, "cdist_backward");

}  // namespace hyperbolic
