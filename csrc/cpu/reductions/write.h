// Writes every pair's value.
#pragma once

#include "cpu/tile.h"
#include "reductions/reduction.h"

namespace hyperbolic {
namespace {

template <class T>
class Write : public Reduction {
 public:
  using Memory = TilePair<T>;

  Write(const PairProblem& p, Memory& memory) : p_(p), values_(memory) {}

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Nothing) const {
    store(values_.forward + visit.i * kTile + visit.j, visit.value);
    return {};
  }

  Term<double> add(const ExactVisit& visit, Nothing) const {
    values_.forward[visit.i * kTile + visit.j] = visit.value;
    return {};
  }

  void merge(const Tile& tile) {
    if (tile.is_diagonal) mirror_triangle(values_.forward, tile.rows.count);
    write_tile(values_.forward, tile, p_.out);
    if (p_.is_symmetric() && !tile.is_diagonal) {
      transpose(values_.forward, kTile, tile.rows.count, tile.columns.count, values_.backward,
                kTile);
      write_tile(values_.backward, tile.mirrored(), p_.out);
    }
  }

 private:
  const PairProblem& p_;
  Memory& values_;
};

}  // namespace
}  // namespace hyperbolic
