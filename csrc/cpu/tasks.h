// What becomes of a pair's value. Each task prepares a tile in `begin`, answers for its pairs in
// `visit` (by the vector, or one double at a time on the exact path), and finishes in `end`.
//
// In a symmetric problem a visit stands for both orders of its pair.
#pragma once

#include "cpu/elementary.h"
#include "cpu/panel.h"
#include "cpu/tile.h"

namespace hyperbolic {
namespace {

// A number for the exact path's pair, or a vector of them for the columns from there on.
template <class Real, class T>
HYPERBOLIC_INLINE Real read(const T* from) {
  if constexpr (std::is_same_v<Real, double>)
    return *from;
  else
    return load(from);
}

// The entries (i, j) and (j, i) of a matrix over pairs, both indexed by (i, j).
template <class T>
struct BothOrders {
  T *forward, *backward;

  explicit BothOrders(Arena& arena)
      : forward(arena.take<T>(kTile * kTile)), backward(arena.take<T>(kTile * kTile)) {}

  void read(const Array& array, const Tile& tile) {
    read_tile(array, tile.mirrored(), forward);
    transpose(forward, kTile, tile.columns.count, tile.rows.count, backward, kTile);
    if (!tile.is_diagonal) read_tile(array, tile, forward);
  }
};

struct Task {
  static constexpr bool kIsLoss = false;
  const PairProblem& p;

  void begin_columns(const PairJob&, Span) {}
  void begin(const Tile&) {}
  void end(const Tile&) {}
};

template <class T>
struct Distances : Task {
  BothOrders<T> values;

  Distances(const PairProblem& p, Arena& arena, int64_t) : Task{p}, values(arena) {}

  template <class Real>
  HYPERBOLIC_INLINE Term<Real> visit(Real value, int i, int j) const {
    if constexpr (std::is_same_v<Real, double>)
      values.forward[i * kTile + j] = value;
    else
      store(values.forward + i * kTile + j, value);
    return {0, 0};
  }

  void end(const Tile& tile) {
    if (tile.is_diagonal) mirror_triangle(values.forward, tile.rows.count);
    write_tile(values.forward, tile, p.pairs);
    if (p.is_symmetric() && !tile.is_diagonal) {
      transpose(values.forward, kTile, tile.rows.count, tile.columns.count, values.backward, kTile);
      write_tile(values.backward, tile.mirrored(), p.pairs);
    }
  }
};

template <class T>
struct Nearest : Distances<T> {
  using Distances<T>::Distances;
  int which_heap = 0;

  void begin_columns(const PairJob& job, Span) { which_heap = job.replica; }

  void end(const Tile& tile) const {
    const PairProblem& p = this->p;
    for (int i = 0; i < tile.rows.count; ++i) {
      Neighbour* heap = p.heap(tile.segment, tile.rows.start + i, which_heap);
      const T* row = this->values.forward + i * kTile;
      const Vec<T> farthest = heap->distance;
      uint64_t beyond = 0;
      for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
        beyond |= (load(row + j) > farthest).lanes() << j;
      }
      uint64_t left = ~beyond & ~uint64_t{0} >> (kTile - tile.columns.count);
      for (; left; left &= left - 1) {
        const int j = __builtin_ctzll(left);
        offer(heap, p.k, row[j], tile.columns.start + j);
      }
    }
  }
};

template <class T>
struct DistanceGradient : Task {
  BothOrders<T> grad;
  bool is_symmetric;

  DistanceGradient(const PairProblem& p, Arena& arena, int64_t)
      : Task{p}, grad(arena), is_symmetric(p.is_symmetric()) {}

  void begin(const Tile& tile) {
    if (is_symmetric)
      grad.read(p.pairs, tile);
    else
      read_tile(p.pairs, tile, grad.forward);
  }

  template <class Real>
  HYPERBOLIC_INLINE Term<Real> visit(Real, int i, int j) const {
    const Real weight = read<Real>(grad.forward + i * kTile + j);
    return {0, is_symmetric ? weight + read<Real>(grad.backward + i * kTile + j) : weight};
  }
};

template <class T>
struct TargetLoss : Task {
  static constexpr bool kIsLoss = true;
  BothOrders<T> targets;
  bool l2;

  TargetLoss(const PairProblem& p, Arena& arena, int64_t) : Task{p}, targets(arena), l2(p.l2) {}

  void begin(const Tile& tile) {
    targets.read(p.pairs, tile);
    // A word and itself have one order only.
    for (int i = 0; tile.is_diagonal && i < tile.rows.count; ++i) {
      targets.backward[i * kTile + i] = -1;
    }
  }

  template <class Real>
  HYPERBOLIC_INLINE Term<Real> visit(Real value, int i, int j) const {
    return optional_penalty(value, read<Real>(targets.forward + i * kTile + j), l2) +
           optional_penalty(value, read<Real>(targets.backward + i * kTile + j), l2);
  }
};

// Path lengths from depths in preorder. Between a row and a later block of columns, the least
// depth is that of the words before the block or that of a prefix of the block.
template <class T>
struct TreeLoss : Task {
  static constexpr bool kIsLoss = true;
  T *paths, *column_depth, *lowest_within, *row_depth, *lowest_before;
  int64_t first_row = 0, tile_row = 0;
  int64_t passed = 0, lowest_passed = INT64_MAX;  // the words between the rows and the columns
  bool l2, is_diagonal = false;

  TreeLoss(const PairProblem& p, Arena& arena, int64_t rows)
      : Task{p},
        paths(arena.take<T>(kTile * kTile)),
        column_depth(arena.take<T>(kTile)),
        lowest_within(arena.take<T>(kTile)),
        row_depth(arena.take<T>(rows)),
        lowest_before(arena.take<T>(rows)),
        l2(p.l2) {}

  void begin_columns(const PairJob& job, Span columns) {
    const Span rows = job.rows;
    const int64_t* depth = p.depth + p.offsets[job.segment];
    T lowest = INFINITY;
    for (int j = 0; j < round_up(columns.count, kLanes<T>); ++j) {
      const T here = j < columns.count ? depth[columns.start + j] : 0;
      column_depth[j] = here;
      lowest_within[j] = lowest = smaller(lowest, here);
    }
    first_row = rows.start;
    const int64_t rows_end = smaller(rows.start + rows.count, columns.start);
    for (passed = passed < rows_end ? rows_end : passed; passed < columns.start; ++passed) {
      lowest_passed = smaller(lowest_passed, depth[passed]);
    }
    lowest = lowest_passed;
    for (int64_t i = rows_end - 1; i >= rows.start; --i) {
      row_depth[i - first_row] = depth[i];
      lowest_before[i - first_row] = lowest;
      lowest = smaller<T>(lowest, depth[i]);
    }
  }

  void begin(const Tile& tile) {
    is_diagonal = tile.is_diagonal;
    tile_row = tile.rows.start - first_row;
    if (is_diagonal) fill_diagonal(tile.rows.count);
  }

  // Each column's least depth is carried upward from the diagonal.
  void fill_diagonal(int count) {
    for (int j = 0; j < count; j += kLanes<T>) {
      const Vec<T> depth_j = load(column_depth + j), column = lane_numbers<T>() + j;
      Vec<T> lowest = INFINITY;
      for (int i = smaller(j + kLanes<T>, count) - 1; i >= 0; --i) {
        const Vec<T> depth_i = column_depth[i];
        store(paths + i * kTile + j, select(column > i, path_length(depth_i, depth_j, lowest), 0));
        lowest = select(column >= i, minimum(lowest, depth_i), lowest);
      }
    }
  }

  template <class Real>
  HYPERBOLIC_INLINE Term<Real> visit(Real value, int i, int j) const {
    if (is_diagonal) return penalty(value, read<Real>(paths + i * kTile + j), l2);
    const Real lowest = minimum(Real(lowest_before[tile_row + i]), read<Real>(lowest_within + j));
    return penalty(value,
                   path_length(Real(row_depth[tile_row + i]), read<Real>(column_depth + j), lowest),
                   l2);
  }
};

}  // namespace
}  // namespace hyperbolic
