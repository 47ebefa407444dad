// An optimiser's step in CUDA. ops/step.h has its arguments, and formulas/steps.h explains the
// frame of x, g and m, and the scalar work.
//
// The lanes divide the rows as cuda/turns.h describes, and pass over each three times. The first
// pass finds the multiples of x in the gradient and the momentum. The second takes the dot products
// of what is left. The third writes the new point and momentum in place.
//
// One launch steps many tensors, and each block finds its own in a table. That table is an argument
// of the kernel, so it needs no copy, and a CUDA graph keeps it with the launch.
#include "cuda/turns.h"
#include "ops/step.h"

namespace hyperbolic::cuda {

// A block takes this many elements of a Euclidean tensor.
constexpr int kElementsPerBlock = 16 * kThreads;

// The arguments of one launch. Every driver takes 4 KiB of them, and that limits the tensors.
struct StepTable {
  static constexpr int kMostTensors = 60;

  struct Entry {
    StepTensor tensor;
    uint32_t first_block;
    uint16_t lanes, turns;  // the tensor's `RowPlan`
  };

  StepCall call;
  int size = 0;
  Entry entries[kMostTensors] = {};

  // Returns the entry of this block's tensor, by binary search.
  HYPERBOLIC_DEVICE const Entry& mine() const {
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (entries[middle].first_block <= blockIdx.x)
        low = middle;
      else
        high = middle;
    }
    return entries[low];
  }
};
static_assert(sizeof(StepTable) <= 4096);

template <class T>
class StepGroup : Turns {
 public:
  using Matrix = StepMatrix<T>;

  HYPERBOLIC_DEVICE StepGroup(const StepCall& call, const StepTable::Entry& entry)
      : Turns({entry.lanes, entry.turns}, entry.tensor.rows, blockIdx.x - entry.first_block),
        tensor_(entry.tensor),
        p_(call, entry.tensor) {}

  HYPERBOLIC_DEVICE void run() {
    const Products whole =
        add_up([](double x, double g, double m) { return Products{x * x, x * g, x * m}; });
    frame_.xx = whole.first;
    frame_.x_in_gradient = multiple_of_x(whole.second, frame_.xx);
    frame_.x_in_momentum = multiple_of_x(whole.third, frame_.xx);
    const Products across =
        add_up([](double, double g, double m) { return Products{g * g, g * m, m * m}; });
    frame_.gg = across.first, frame_.gm = across.second, frame_.mm = across.third;

    const int64_t row = has_row(my_turn_) ? row_at(my_turn_) : -1;
    const auto number = [&](const Matrix& array, bool is_by_row) -> double {
      return array.first && row >= 0 ? *array.row(is_by_row ? row : p_.point(row)) : 0;
    };
    const RowNumbers<double> numbers{number(p_.variance, false), number(p_.grad_time, true),
                                     number(p_.momentum_time, false)};
    const Ball<double> ball(p_.call.space, p_.call.space.c(0));
    const Stepped<double> next = p_.step(p_.call.rule(tensor_), ball, frame_, numbers);
    __syncwarp();  // Every lane has read its numbers.
    write(next);
  }

 private:
  static constexpr int kPacket = Packet<T>::kSize;

  struct Products {
    double first, second, third;
  };

  // Calls `use(at, x, g, m)` for this lane's packets, with the frame's multiples of x taken out of
  // g and m. A turn beyond the last row reads nothing, since another warp may be writing that row.
  template <class Use>
  HYPERBOLIC_DEVICE void for_each_packet(int turn, Use use) const {
    const int64_t row = row_at(turn), point = p_.point(row), width = has_row(turn) ? p_.width : 0;
    const double in_gradient = of_turn(turn, frame_.x_in_gradient);
    const double in_momentum = of_turn(turn, frame_.x_in_momentum);
#pragma unroll 1
    for (int64_t at = lane_ * kPacket; at < width; at += lanes_ * kPacket) {
      const Packet<T> xs = load(p_.x.row(point), at, width);
      const Packet<T> gs = load(p_.grad.row(row), at, width);
      const Packet<T> ms =
          p_.momentum.first ? load(p_.momentum.row(point), at, width) : Packet<T>{};
      double x[kPacket], g[kPacket], m[kPacket];
#pragma unroll
      for (int e = 0; e < kPacket; ++e) {
        x[e] = xs[e];
        g[e] = ::fma(-in_gradient, x[e], double(gs[e]));
        m[e] = ::fma(-in_momentum, x[e], double(ms[e]));
      }
      use(at, x, g, m);
    }
  }

  // Returns three sums over the coordinates of the row that this lane owns.
  template <class Terms>
  HYPERBOLIC_DEVICE Products add_up(Terms terms) const {
    Products mine{};
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      Products sum{};
      for_each_packet(turn, [&](int64_t, const double* x, const double* g, const double* m) {
#pragma unroll
        for (int e = 0; e < kPacket; ++e) {
          const Products more = terms(x[e], g[e], m[e]);
          sum = {sum.first + more.first, sum.second + more.second, sum.third + more.third};
        }
      });
      collect(turn, sum.first, mine.first);
      collect(turn, sum.second, mine.second);
      collect(turn, sum.third, mine.third);
    }
    return mine;
  }

  HYPERBOLIC_DEVICE void write(const Stepped<double>& mine) const {
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const auto shared = [&](const InFrame<double>& v) {
        return InFrame<double>{of_turn(turn, v.x), of_turn(turn, v.g), of_turn(turn, v.m)};
      };
      const InFrame<double> of_x = shared(mine.x), of_momentum = shared(mine.momentum);
      const int64_t point = p_.point(row_at(turn));
      for_each_packet(turn, [&](int64_t at, const double* x, const double* g, const double* m) {
        const auto combine = [&](const InFrame<double>& of, const Matrix& into) {
          Packet<T> sum;
#pragma unroll
          for (int e = 0; e < kPacket; ++e) sum[e] = of.x * x[e] + of.g * g[e] + of.m * m[e];
          store(into.row(point), at, p_.width, sum);
        };
        combine(of_x, p_.x);
        if (p_.momentum.first) combine(of_momentum, p_.momentum);
      });
      const auto fill = [&](const Matrix& array, double number) {
        const T value = of_turn(turn, T(number));
        const int64_t width = array.first && has_row(turn) ? array.width : 0;
#pragma unroll 1
        for (int64_t at = lane_; at < width; at += lanes_) array.row(point)[at] = value;
      };
      fill(p_.variance, mine.variance);
      fill(p_.x_time, mine.x_time);
      fill(p_.momentum_time, mine.momentum_time);
    }
  }

  const StepTensor& tensor_;
  const StepProblem<T> p_;
  Frame<double> frame_{};  // of the row that this lane owns
};

template <class T>
__global__ __launch_bounds__(kThreads) void step_kernel(const __grid_constant__ StepTable table) {
  StepGroup<T>(table.call, table.mine()).run();
}

template <class T>
__global__ __launch_bounds__(kThreads) void euclidean_step_kernel(
    const __grid_constant__ StepTable table) {
  const StepTable::Entry& entry = table.mine();
  const StepTensor& tensor = entry.tensor;
  const EuclideanRule<T> rule(table.call.rule(tensor), table.call.is_adam);
  const int64_t start = int64_t{blockIdx.x - entry.first_block} * kElementsPerBlock;
  const int64_t end = smaller(start + kElementsPerBlock, tensor.rows);
  constexpr int kPacket = Packet<T>::kSize;
#pragma unroll 1
  for (int64_t at = start + threadIdx.x * kPacket; at < end; at += kThreads * kPacket) {
    const auto read = [&](void* array) {
      return array ? load(static_cast<T*>(array), at, end) : Packet<T>{};
    };
    const auto write = [&](void* array, const Packet<T>& values) {
      if (array) store(static_cast<T*>(array), at, end, values);
    };
    Packet<T> x = read(tensor.x), grad = read(tensor.grad);
    Packet<T> momentum = read(tensor.momentum), variance = read(tensor.numbers);
#pragma unroll
    for (int e = 0; e < kPacket; ++e) rule.apply(x[e], grad[e], momentum[e], variance[e]);
    write(tensor.x, x), write(tensor.momentum, momentum), write(tensor.numbers, variance);
  }
}

template <class T>
void launch_step_in(const StepCall& call, Arguments& arguments, const Context& context) {
  const size_t tensors = arguments.length("x");
  for (size_t index = 0; index < tensors;) {
    StepTable table{call};
    int64_t blocks = 0;
    for (; index < tensors && table.size < table.kMostTensors; ++index) {
      const StepTensor tensor = call.read_tensor(arguments, index);
      const RowPlan plan = RowPlan::for_width(tensor.width - call.has_time, Packet<T>::kSize);
      table.entries[table.size++] = {tensor, uint32_t(blocks), uint16_t(plan.lanes),
                                     uint16_t(plan.turns)};
      blocks +=
          divide_up(tensor.rows, call.is_euclidean ? kElementsPerBlock : plan.rows_per_block());
    }
    context.launch(call.is_euclidean ? euclidean_step_kernel<T> : step_kernel<T>, blocks, table);
  }
}

void launch_step(Arguments& arguments, const Context& context) {
  const StepCall call = read_op<StepCall>(arguments);
  (call.is_single ? launch_step_in<float> : launch_step_in<double>)(call, arguments, context);
}

HYPERBOLIC_REGISTER(Step, "step", launch_step);

}  // namespace hyperbolic::cuda
