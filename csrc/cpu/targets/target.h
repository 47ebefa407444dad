// What the CPU's pair kernel asks of a target. It inherits the steps that it has no use for.
//
//   enter_columns(...)   before a job's rows meet the next tile's worth of columns
//   enter(tile)          before a tile's pairs
//   at<Real>(i, j)       one double for the exact path, or a vector for the columns from j on
#pragma once

#include "cpu/panel.h"
#include "cpu/tile.h"
#include "reductions/reduction.h"

namespace hyperbolic {
namespace {

struct Target {
  static constexpr int kOrders = 1;  // 2 if it gives one target where a pair's orders have the same

  // `position` is the layout's, of the segment's first point.
  void enter_columns(int64_t /* position */, Span /* rows */, Span /* columns */) {}
  void enter(const Tile&) {}
};

template <class Real, class T>
HYPERBOLIC_INLINE Real read(const T* from) {
  if constexpr (std::is_same_v<Real, double>)
    return *from;
  else
    return load(from);
}

}  // namespace
}  // namespace hyperbolic
