// Cuts the points of layouts/channels.h into groups, which have one point in each lane of a vector.
// A kernel then treats both memory formats alike. It computes in `Number`, on arrays of `T`.
#pragma once

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "layouts/channels.h"

namespace hyperbolic {
namespace {

// Calls `visit(group)` for the groups in a span of points. Unless the points are rows, a group ends
// with its item, so that its lanes are adjacent in memory.
template <class Number, class Visit>
HYPERBOLIC_INLINE void for_each_group(const Channels& layout, Span points, Visit visit) {
  const int64_t end = points.start + points.count;
  for (int64_t first = points.start, count; first < end; first += count) {
    count = smaller<int64_t>(kLanes<Number>, end - first);
    if (!layout.has_rows()) count = smaller(count, layout.positions - first % layout.positions);
    visit(Span{first, count});
  }
}

// Asks for the memory that a later group will need. Its coordinates may lie in more pages than the
// hardware prefetcher follows. The address may be past the end, and so is formed as an integer.
template <class Number, class T>
HYPERBOLIC_INLINE void fetch_for_later(const Channels& layout, const T* at) {
  const int64_t bytes = layout.has_rows() ? kLanes<Number> * layout.width * sizeof(T) : 128;
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(at) + bytes));
}

// Calls `use(k, vector)` for each coordinate k of a group, in order. The spare lanes hold 0.
template <class T, class Number, class Use>
HYPERBOLIC_INLINE void read_group(const Channels& layout, const Array& array, Span group, Use use) {
  const T* const first = layout.point<T>(array, group.start);
  if (!layout.has_rows()) {
    for (int64_t k = 0; k < layout.width; ++k) {
      fetch_for_later<Number>(layout, first + k * layout.positions);
      use(k, load_as<Number>(first + k * layout.positions, int(group.count)));
    }
    return;
  }
  for_each_vector<Number>(layout.width, [&](int64_t at, auto count) {
    Vec<Number> square[kLanes<Number>];
#pragma GCC unroll 8
    for (int r = 0; r < kLanes<Number>; ++r) {
      const T* const from = first + (r < group.count ? r : 0) * layout.width + at;
      fetch_for_later<Number>(layout, from);
      square[r] = r < group.count ? load_as<Number>(from, count) : Vec<Number>(0);
    }
    transpose_square(square);
#pragma GCC unroll 8
    for (int i = 0; i < kLanes<Number>; ++i) {
      if (at + i < layout.width) use(at + i, square[i]);
    }
  });
}

// Writes `value(k)` as each coordinate k of a group.
template <class T, class Number, class Value>
HYPERBOLIC_INLINE void write_group(const Channels& layout, const Array& array, Span group,
                                   Value value) {
  T* const first = layout.point<T>(array, group.start);
  if (!layout.has_rows()) {
    for (int64_t k = 0; k < layout.width; ++k) {
      fetch_for_later<Number>(layout, first + k * layout.positions);
      store(first + k * layout.positions, value(k), int(group.count));
    }
    return;
  }
  for_each_vector<Number>(layout.width, [&](int64_t at, auto count) {
    Vec<Number> square[kLanes<Number>];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes<Number>; ++i)
      square[i] = at + i < layout.width ? value(at + i) : Vec<Number>(0);
    transpose_square(square);
#pragma GCC unroll 8
    for (int r = 0; r < kLanes<Number>; ++r) {
      if (r >= group.count) continue;
      fetch_for_later<Number>(layout, first + r * layout.width + at);
      store(first + r * layout.width + at, square[r], count);
    }
  });
}

// Returns part `index` of `count` things that are cut into so many `parts`.
HYPERBOLIC_INLINE Span part_of(int64_t count, int64_t index, int64_t parts) {
  const int64_t start = count * index / parts;
  return {start, count * (index + 1) / parts - start};
}

#if HYPERBOLIC_SET == 0
// Returns how many threads the points are worth, if each coordinate costs as much as `cost` do in a
// row op.
inline int workers_for(const Channels& layout, int cost, const Context& context) {
  const int64_t wanted =
      layout.points() * (layout.width * cost + kRowCost) / kLeastRowCostPerThread;
  return threads_for(context, wanted);
}
#endif

}  // namespace
}  // namespace hyperbolic
