// What attention's launchers and its CPU kernels pass to each other.
#pragma once

#include "cpu/kernels.h"
#include "ops/attention.h"

namespace hyperbolic::attention {

// Some queries of one item, in ascending order. There are at most kAttentionRows of them.
struct RowList {
  int64_t item;
  const int64_t* rows;
  int count;
};

// Says which passes of a row need float64.
enum class InFloat64 : uint8_t { kBothPasses, kForwardPass, kNeither };

// A gradient of `scale` or of c, and the square of its estimated error.
struct ScalarGradient {
  double value = 0, error2 = 0;
};

// What the backward kernel adds to, as it takes the rows of one group of items.
struct GradientSums {
  Array grad_k, grad_v;  // (1, M, D) and (1, M, E)
  double grad_x_norm2 = 0;
  double error2 = 0;  // the squared error of grad_x, which is at least that of grad_k
  double grad_logit_norm2 = 0, logit_error2 = 0;  // the same for the rows that are in float32
  ScalarGradient scale, c;
};

struct Kernels {
  size_t (*scratch_bytes)(const Attention&);
  // `passes` has an entry for each row of the item, which starts as kBothPasses. In float32, the
  // kernel sets those, and writes only the rows that get kNeither.
  void (*forward)(const Attention&, RowList, bool in_float64, InFloat64* passes, void* scratch);
  void (*scan)(const Attention&, int64_t item, int64_t row, void* scratch);
  void (*backward)(const Attention&, RowList, bool in_float64, GradientSums&, void* scratch);
  double (*norm2)(const Array& matrix);  // It takes a contiguous matrix in float32.
};

}  // namespace hyperbolic::attention
