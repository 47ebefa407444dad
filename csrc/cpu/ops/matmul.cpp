// The kernel "matmul": a batch of matrix products that are summed in float64, whatever the dtypes
// of the operands. hyperbolic/_ops/float64/ says why the CPU has one, and no other back end does.
//
// It takes x (B, N, K) and y (B, K, M), in float32 or float64 and with any strides, and writes out
// (B, N, M). A thread takes one block of the result at a time. It widens a slab of each operand
// into scratch memory, so no float64 copy of a whole operand is ever made. With is_rough, each slab
// is multiplied in float32 instead, at twice the speed, and only the slabs are added in float64.
#include "cpu/products.h"

namespace hyperbolic {

struct Matmul {
  static constexpr int kBlock = 128;  // the most rows and columns of a block, and a slab's depth
  // Rows a power of two apart would compete for a few sets of the cache.
  template <class T>
  static constexpr int kStride = kBlock + kScratchAlignment / sizeof(T);

  template <class T>
  struct Slabs {
    T x[kBlock * kStride<T>], y[kBlock * kStride<T>];
    T spare[kBlock * kStride<T>];  // It holds y before it is transposed, and then a rough product.
  };

  struct alignas(kScratchAlignment) Scratch {
    Slabs<float> rough;
    Slabs<double> exact;
    double sums[kBlock * kStride<double>];
  };

  Array x, y, out;
  bool is_rough;

  HYPERBOLIC_INLINE explicit Matmul(Arguments& arguments) {
    x = arguments.strided("x", {kAny, kAny, kAny});
    y = arguments.strided("y", {x.size[0], x.size[2], kAny});
    out = arguments.points("out", {x.size[0], x.size[1], y.size[2]});
    is_rough = arguments.number("is_rough");
    require(x.dtype <= Dtype::kFloat64, "x", "must be float32 or float64");
    require(y.dtype <= Dtype::kFloat64, "y", "must be float32 or float64");
  }
};

using MatmulKernel = void (*)(const Matmul&, int64_t item, Span rows, Span columns,
                              Matmul::Scratch&);

namespace {

// Copies `lines` lines of `length` numbers into the rows of a slab, and converts them.
template <class S, class T>
void copy_lines(const S* from, int64_t line_step, int64_t step, int lines, int length, T* to) {
  using Wider = decltype(S{} + T{});
  for (int line = 0; line < lines; ++line, from += line_step, to += Matmul::kStride<T>) {
    if (step == 1) {
      for_each_vector<Wider>(length, [&](int64_t at, auto lanes) {
        store(to + at, load_as<Wider>(from + at, lanes));
      });
    } else {
      for (int at = 0; at < length; ++at) to[at] = from[at * step];
    }
  }
}

// Says whether a matrix is quicker to read by columns than by rows.
bool is_by_columns(const Array& matrix) { return matrix.stride[1] == 1 && matrix.stride[2] != 1; }

// Copies a part of a matrix in the order of its memory. So the copy is transposed if the matrix
// `is_by_columns`.
template <class T>
void copy_slab(const Array& matrix, int64_t item, Span rows, Span columns, T* to) {
  const auto copy = [&](auto zero) {
    const auto* corner = matrix.at<decltype(zero)>(item, rows.start, columns.start);
    if (is_by_columns(matrix))
      copy_lines(corner, matrix.stride[2], 1, columns.count, rows.count, to);
    else
      copy_lines(corner, matrix.stride[1], matrix.stride[2], rows.count, columns.count, to);
  };
  matrix.dtype == Dtype::kFloat32 ? copy(float{}) : copy(double{});
}

// Copies rows of a result, or with `kAdds` adds them to those that are there.
template <bool kAdds, class S, class T>
void write_rows(const S* from, int rows, int columns, T* to, int64_t stride) {
  for (int i = 0; i < rows; ++i, from += Matmul::kStride<S>, to += stride) {
    for_each_vector<double>(columns, [&](int64_t at, auto lanes) {
      const Vec<double> values = load_as<double>(from + at);
      store(to + at, kAdds ? values + load_as<double>(to + at, lanes) : values, lanes);
    });
  }
}

template <class T>
void multiply_block(const Matmul& p, int64_t item, Span rows, Span columns, Matmul::Slabs<T>& slabs,
                    double* sums) {
  constexpr int kStride = Matmul::kStride<T>, kSumStride = Matmul::kStride<double>;
  Lookahead no_lookahead;
  const int64_t depth = p.x.size[2], count = depth ? divide_up(depth, Matmul::kBlock) : 1;
  const bool is_x_transposed = is_by_columns(p.x), is_y_transposed = is_by_columns(p.y);
  for (int64_t slab = 0; slab < count; ++slab) {
    const Span steps{depth * slab / count, depth * (slab + 1) / count - depth * slab / count};
    copy_slab(p.x, item, rows, steps, slabs.x);
    copy_slab(p.y, item, steps, columns, is_y_transposed ? slabs.spare : slabs.y);
    if (is_y_transposed)
      transpose(slabs.spare, kStride, columns.count, steps.count, slabs.y, kStride);
    const auto multiply = [&](T* out, bool adds) {
      product<Form::kProduct, T>(
          {slabs.x, is_x_transposed ? 1 : kStride, is_x_transposed ? kStride : 1, slabs.y, kStride,
           steps.count, out, kStride, adds, &no_lookahead},
          rows.count, columns.count);
    };
    if constexpr (kIsSingle<T>) {
      multiply(slabs.spare, false);
      if (slab > 0) write_rows<true>(slabs.spare, rows.count, columns.count, sums, kSumStride);
      if (slab == 0) write_rows<false>(slabs.spare, rows.count, columns.count, sums, kSumStride);
    } else {
      multiply(sums, slab > 0);
    }
  }
  const auto write = [&](auto zero) {
    auto* const corner = p.out.at<decltype(zero)>(item, rows.start, columns.start);
    write_rows<false>(sums, rows.count, columns.count, corner, p.out.stride[1]);
  };
  p.out.dtype == Dtype::kFloat32 ? write(float{}) : write(double{});
}

}  // namespace

template <>
MatmulKernel compiled<HYPERBOLIC_SET, Matmul>(const Matmul&) {
  return [](const Matmul& p, int64_t item, Span rows, Span columns, Matmul::Scratch& scratch) {
    p.is_rough ? multiply_block(p, item, rows, columns, scratch.rough, scratch.sums)
               : multiply_block(p, item, rows, columns, scratch.exact, scratch.sums);
  };
}

#if HYPERBOLIC_SET == 0
namespace {

// Returns one of `parts` nearly equal spans of `size` indices. Each starts at a multiple of `unit`.
Span part_of(int64_t size, int64_t parts, int64_t index, int unit) {
  const int64_t units = divide_up(size, unit), start = units * index / parts * unit;
  return {start, std::min(units * (index + 1) / parts * unit, size) - start};
}

// An element's sum does not depend on the block that holds it, so neither does it on the threads.
void launch_matmul(Arguments& arguments, const Context& context) {
  const Matmul p = read_op<Matmul>(arguments);
  if (p.out.elements() == 0) return;
  prefer_huge_pages(p.out);
  const int64_t items = p.out.size[0], rows = p.out.size[1], columns = p.out.size[2];
  const double cost = double(p.out.elements()) * (p.x.size[2] + 8);
  const int workers = threads_for(context, cost / kLeastPairCostPerThread);
  const int64_t across = divide_up(columns, Matmul::kBlock);
  const int64_t down =
      clamp(divide_up(workers, items * across), divide_up(rows, Matmul::kBlock), rows);
  const int64_t blocks = items * down * across;
  const auto kernel = compiled_for<Matmul, MatmulKernel>(context.set, p);
  std::atomic<int64_t> next{0};
  run_in_parallel(context, int(std::min<int64_t>(workers, blocks)), [&](int64_t) {
    // The lanes beyond a slab's end are computed too, so the memory starts as zeros. It is kept,
    // since fresh pages would cost a small product more than its arithmetic does.
    static thread_local const auto scratch = std::make_unique<Matmul::Scratch>();
    for (int64_t at; (at = next.fetch_add(1, std::memory_order_relaxed)) < blocks;) {
      kernel(p, at / (down * across), part_of(rows, down, at / across % down, 1),
             part_of(columns, across, at % across, 32), *scratch);
    }
  });
}

HYPERBOLIC_REGISTER(Matmul, "matmul", launch_matmul);

}  // namespace
#endif

}  // namespace hyperbolic
