// Attention on the CPU. ops/attention.h has its formulas, and cpu/attention/ has its kernels.
#include "cpu/attention/backward.h"
#include "cpu/attention/scan.h"

#if HYPERBOLIC_SET == 0
#include "cpu/attention/launch.h"
#endif

namespace hyperbolic {
namespace attention {
namespace {

template <class T, bool kIsDistance>
void run_forward(const Attention& p, RowList block, InFloat64* passes, void* scratch) {
  Arena arena{uintptr_t(scratch)};
  const auto use = [&](int index, const RowResult& result, InFloat64 found) {
    const int64_t row = block.rows[index];
    if (kIsSingle<T>) passes[row] = found;
    if (!kIsSingle<T> || found == InFloat64::kNeither)
      result.write(p, block.item, row, passes[row]);
  };
  Forward<T, kIsDistance>(p, arena).run(block, use);
}

template <class T, bool kIsDistance>
void run_backward(const Attention& p, RowList block, GradientSums& sums, void* scratch) {
  Arena arena{uintptr_t(scratch)};
  Backward<T, kIsDistance> backward(p, arena);
  Forward<double, kIsDistance> forward(p, arena);
  backward.run(block, forward, sums);
}

template <bool kIsDistance>
Kernels kernels() {
  return {
      // A pass in float64 needs more than one in float32 does, and more than a scan.
      [](const Attention& p) {
        Arena arena{0};
        Forward<double, kIsDistance>(p, arena);
        if (p.grad.given) Backward<double, kIsDistance>(p, arena);
        return size_t(arena.next);
      },
      [](const Attention& p, RowList block, bool in_float64, InFloat64* passes, void* scratch) {
        in_float64 ? run_forward<double, kIsDistance>(p, block, passes, scratch)
                   : run_forward<float, kIsDistance>(p, block, passes, scratch);
      },
      [](const Attention& p, int64_t item, int64_t row, void* scratch) {
        Arena arena{uintptr_t(scratch)};
        Scan(p, arena).run(item, row);
      },
      [](const Attention& p, RowList block, bool in_float64, GradientSums& sums, void* scratch) {
        in_float64 ? run_backward<double, kIsDistance>(p, block, sums, scratch)
                   : run_backward<float, kIsDistance>(p, block, sums, scratch);
      },
      [](const Array& matrix) {
        Vec<double> squares = 0;
        for (int64_t row = 0; row < matrix.size[1]; ++row) {
          squares += sum_over_vectors(matrix.size[2], [&](int64_t at, auto lanes) {
            const Vec<double> values = load_as<double>(matrix.at<float>(0, row) + at, lanes);
            return values * values;
          });
        }
        return sum_lanes(squares);
      },
  };
}

}  // namespace
}  // namespace attention

template <>
attention::Kernels compiled<HYPERBOLIC_SET, Attention>(const Attention& p) {
  return p.is_distance ? attention::kernels<true>() : attention::kernels<false>();
}

HYPERBOLIC_REGISTER_ONCE(Attention, "attention", attention::launch_forward);
HYPERBOLIC_REGISTER_ONCE(AttentionBackward, "attention_backward", attention::launch_backward);

}  // namespace hyperbolic
