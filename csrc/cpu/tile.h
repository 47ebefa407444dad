// A tile of pairs, and the functions that copy one to and from the caller's matrices. In scratch
// memory, the rows of a tile are kTile elements apart.
#pragma once

#include "arena.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace hyperbolic {
namespace {

using Arena = AlignedArena<kScratchAlignment>;

struct Tile {
  int64_t segment;
  Span rows, columns;
  // A tile on the diagonal of a symmetric problem holds only the pairs with i <= j.
  bool is_diagonal;

  Tile mirrored() const { return {segment, columns, rows, is_diagonal}; }

  // Returns how many rows have a pair in the columns before `end`.
  int rows_before(int end) const {
    return is_diagonal ? smaller<int>(rows.count, end) : rows.count;
  }
};

// Copies a tile of the caller's matrix, which may have any dtype and any strides.
template <class T>
void read_tile(const Array& array, const Tile& tile, T* to) {
  with_type(array.dtype, [&](auto zero) {
    using Source = decltype(zero);
    const int64_t count = tile.columns.count, step = array.stride[2];
    for (int i = 0; i < tile.rows.count; ++i) {
      const Source* from = array.at<Source>(tile.segment, tile.rows.start + i, tile.columns.start);
      T* __restrict row = to + i * kTile;
      if (step == 1 && count == kTile) {
        for (int j = 0; j < kTile; ++j) row[j] = from[j];
      } else {
        for (int j = 0; j < count; ++j) row[j] = from[j * step];
      }
    }
  });
}

// A tile of a square matrix and the same tile of its transpose, which hold each pair's two orders.
template <class T>
struct TilePair {
  T forward[kTile * kTile], backward[kTile * kTile];

  void read(const Array& array, const Tile& tile) {
    read_tile(array, tile.mirrored(), forward);
    transpose(forward, kTile, tile.columns.count, tile.rows.count, backward, kTile);
    if (!tile.is_diagonal) read_tile(array, tile, forward);
  }
};

template <class T>
void write_tile(const T* from, const Tile& tile, const Array& array) {
  const int64_t rows = tile.rows.count, columns = tile.columns.count, step = array.stride[1];
  T* row = array.at<T>(tile.segment, tile.rows.start, tile.columns.start);
  for (int i = 0; i < rows; ++i, from += kTile, row += step) {
    for_each_vector<T>(columns,
                       [&](int64_t j, auto lanes) { store(row + j, load(from + j), lanes); });
  }
}

// Fills in the lower triangle of a diagonal tile from the upper one.
template <class T>
void mirror_triangle(T* values, int count) {
  for (int j = 0; j < count; j += kLanes<T>) {
    transpose(values + j, kTile, j, kLanes<T>, values + j * kTile, kTile);
    T *corner = values + j * kTile + j, turned[kLanes<T> * kLanes<T>];
    transpose(corner, kTile, kLanes<T>, kLanes<T>, turned, kLanes<T>);
    for (int i = 0; i < kLanes<T>; ++i, corner += kTile) {
      store(corner, select(lane_numbers<T>() < i, load(turned + i * kLanes<T>), load(corner)));
    }
  }
}

}  // namespace
}  // namespace hyperbolic
