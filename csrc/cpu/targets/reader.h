// What the CPU's pair kernel asks of the reader of a target. targets/target.h says what a target
// is.
//
// A reader takes its scratch memory from the arena that its constructor gets, and has these steps:
//
//   enter_columns(...)   before a job's rows meet the next tile's worth of columns
//   enter(tile)          before a tile's pairs
//   at<Real>(i, j)       gives one double for an exact pair, or a vector for the columns from j on
#pragma once

#include "cpu/tile.h"
#include "targets/target.h"

namespace hyperbolic {
namespace {

// Each target specialises this for its struct of arguments.
template <class Target, class T>
struct TargetReader;

// Every reader inherits the steps that it has no use for.
struct ReaderBase {
  // `position` is that of the segment's first point, as layouts/padded.h defines it.
  void enter_columns(int64_t /* position */, Span /* rows */, Span /* columns */) {}
  void enter(const Tile&) {}
};

template <class T>
struct TargetReader<NoTarget, T> : ReaderBase {
  TargetReader(const PairProblem&, const NoTarget&, Arena&, int64_t /* rows of the job */) {}

  template <class Real>
  HYPERBOLIC_INLINE NoValue at(int, int) const {
    return {};
  }
};

// The base of the readers of a target that is the caller's `matrix()`. It copies each tile in, and
// in a symmetric problem the tile's mirror image too.
template <class T>
struct MatrixReader : ReaderBase {
  const Array& matrix;
  TilePair<T>* tiles;
  bool is_symmetric;

  template <class Target>
  MatrixReader(const PairProblem& p, const Target& target, Arena& arena, int64_t)
      : matrix(*target.matrix()),
        tiles(arena.take<TilePair<T>>(1)),
        is_symmetric(p.is_symmetric()) {}

  void enter(const Tile& tile) {
    is_symmetric ? tiles->read(matrix, tile) : read_tile(matrix, tile, tiles->forward);
  }
};

// Reads one number as a double, or else a whole vector.
template <class Real, class T>
HYPERBOLIC_INLINE Real read(const T* from) {
  if constexpr (std::is_same_v<Real, double>)
    return *from;
  else
    return load(from);
}

}  // namespace
}  // namespace hyperbolic
