// The matrix-product loop, with its sums in registers. It does all the work that grows with the
// pairs times the width: the gaps in gaps.h, and the gradients in pairs.h.
#pragma once

#include "cpu/lookahead.h"

namespace hyperbolic {
namespace {

// Says what is added up for the element [r, v] of the result.
enum class Form {
  kProduct,      // sum over k of a[r, k] b[k, v]
  kSquaredGap,   // sum over k of (a[r, k] - b[k, v])^2
  kWeightedGap,  // sum over k of a[r, k] (b[k, v] - centre[r, v])
  // These two scale one term of the difference, and round the difference only once.
  kSquaredScaledGap,   // sum over k of (a[r, k] + factors[r, v] b[k, v])^2
  kWeightedScaledGap,  // sum over k of a[r, k] (b[k, v] + factors[r, k] centre[r, v])
};

// The operands of a product, with their strides. k takes `steps` values. `a` is read one element at
// a time, so it may be transposed. The other arrays have rows of whole vectors.
template <class T>
struct Product {
  const T* a;
  int64_t a_row, a_step;
  const T* b;
  int64_t b_step, steps;
  T* out;
  int64_t out_row;
  bool accumulate;
  Lookahead* ahead;
  const T* centre = nullptr;   // laid out as `out`
  const T* factors = nullptr;  // laid out as `out` or as `a`, whichever has the same indices
};

// Computes kRows rows by kVectors vectors of the result.
template <Form kForm, int kRows, int kVectors, class T>
HYPERBOLIC_INLINE void product_block(const Product<T>& p, int row, int64_t column) {
  Vec<T> sums[kRows][kVectors] = {};
  const T* a = p.a + row * p.a_row;
  const T* b = p.b + column;
  const int64_t corner = row * p.out_row + column;
  for (int64_t step = 0; step < p.steps; ++step, a += p.a_step, b += p.b_step) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> left = a[r * p.a_row];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Vec<T> right = load(b + v * kLanes<T>);
        const int64_t in_out = corner + r * p.out_row + v * kLanes<T>;
        if constexpr (kForm == Form::kProduct) {
          sums[r][v] += left * right;
        } else if constexpr (kForm == Form::kSquaredGap) {
          sums[r][v] += (left - right) * (left - right);
        } else if constexpr (kForm == Form::kWeightedGap) {
          sums[r][v] += left * (right - load(p.centre + in_out));
        } else if constexpr (kForm == Form::kSquaredScaledGap) {
          const Vec<T> gap = exact_multiply_add(load(p.factors + in_out), right, left);
          sums[r][v] += gap * gap;
        } else {
          const Vec<T> factor = p.factors[(row + r) * p.a_row + step * p.a_step];
          sums[r][v] += left * exact_multiply_add(factor, load(p.centre + in_out), right);
        }
      }
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      T* out = p.out + corner + r * p.out_row + v * kLanes<T>;
      store(out, p.accumulate ? load(out) + sums[r][v] : sums[r][v]);
    }
  }
}

template <Form kForm, int kRows, int kVectors, class T>
HYPERBOLIC_INLINE void product_rows(const Product<T>& p, int row, int rows, int64_t column) {
  for (; row + kRows <= rows; row += kRows) {
    p.ahead->advance(kRows);
    product_block<kForm, kRows, kVectors>(p, row, column);
  }
  if constexpr (kRows > 1) {
    product_rows<kForm, (kRows > 4 ? 4 : kRows / 2), kVectors>(p, row, rows, column);
  }
}

// Computes the result from `column` on, in the widest blocks that fit. `p` comes by value, so that
// the compiler knows that no store changes it.
template <Form kForm, class T, int kVectors = kVectorRegisters / 8>
__attribute__((noinline)) void product(const Product<T> p, int rows, int64_t columns,
                                       int64_t column = 0) {
  // The sums take three quarters of the registers, or half of that where each has an operand of
  // its own to keep in another.
  constexpr bool kHasOperands = kForm != Form::kProduct && kForm != Form::kSquaredGap;
  constexpr int kSums = kVectorRegisters * 3 / (kHasOperands ? 8 : 4);
  constexpr int kRows = kSums / kVectors < 8 ? kSums / kVectors : 8;
  for (; columns - column > (kVectors - 1) * kLanes<T>; column += kVectors * kLanes<T>) {
    product_rows<kForm, kRows, kVectors>(p, 0, rows, column);
  }
  if constexpr (kVectors > 1) {
    if (column < columns) product<kForm, T, kVectors - 1>(p, rows, columns, column);
  }
}

}  // namespace
}  // namespace hyperbolic
