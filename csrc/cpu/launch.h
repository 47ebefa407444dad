// The CPU's launchers, which read an op's arguments, spread its work over the threads, and gather
// the results. cpu/kernels.h includes this file only in the units that every processor can run.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <future>
#include <memory>

#include "cpu/schedule.h"

namespace hyperbolic {

// Asks Linux for huge pages under a large result, as NumPy does for its arrays.
//
// Such a result comes fresh from the system on every call, and a page fault for each 4 KiB of it
// costs several times as much as a row op does.
inline void prefer_huge_pages([[maybe_unused]] const Array& result) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 2 << 20;
  // glibc reuses smaller blocks, whose pages are there.
  constexpr uintptr_t kLeastBytes = 32 << 20;
  if (!result.given) return;
  const uintptr_t bytes =
      result.elements() * with_type(result.dtype, [](auto zero) { return sizeof zero; });
  if (bytes < kLeastBytes) return;
  const uintptr_t address = reinterpret_cast<uintptr_t>(result.data);
  const uintptr_t start = (address + kHugePage - 1) & -kHugePage,
                  end = (address + bytes) & -kHugePage;
  // If the system refuses, the call is only slower.
  madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
#endif
}

// Returns how many threads to use, for work that would keep `wanted` of them busy.
inline int threads_for(const Context& context, double wanted) {
  return int(std::clamp<double>(wanted, 1, std::max(context.threads, 1)));
}

// Aligned scratch memory for each of several threads. It is not initialised.
class ThreadScratch {
 public:
  ThreadScratch(int threads, size_t bytes)
      : lines_(divide_up(bytes, sizeof(Line))), memory_(new Line[threads * lines_]) {}

  void* operator[](int64_t thread) const { return memory_.get() + thread * lines_; }

 private:
  struct alignas(kScratchAlignment) Line {
    char bytes[kScratchAlignment];
  };
  size_t lines_;
  std::unique_ptr<Line[]> memory_;
};

// A long call looks for Ctrl-C this often.
constexpr std::chrono::milliseconds kSignalInterval(100);

// Uses torch's thread pool, so that no second pool competes with it for the cores.
//
// Calls `work(worker)` for workers 0 to `workers` - 1, at the same time if threads are free. With a
// torch that does not offer its pool, it starts plain threads.
template <class Work>
void run_in_parallel(const Context& context, int workers, Work work) {
  if (workers <= 1) return work(0);
  if (context.parallel_for) {
    const auto body = [](int64_t begin, int64_t end, void* state) {
      for (int64_t worker = begin; worker < end; ++worker) (*static_cast<Work*>(state))(worker);
    };
    if (context.parallel_for(0, workers, 1, body, &work) != 0)
      throw std::runtime_error("torch_parallel_for failed");
    return;
  }
  std::vector<std::future<void>> others;
  for (int worker = 1; worker < workers; ++worker) {
    others.push_back(std::async(std::launch::async, work, worker));
  }
  work(0);
  for (std::future<void>& other : others) other.get();
}

// Returns the kernel of the instruction set with the number `set`.
template <class Tag, class Kernel, int kSet = 0, class Problem>
Kernel compiled_for(int set, const Problem& p) {
  if constexpr (kSet + 1 < HYPERBOLIC_SETS) {
    if (set != kSet) return compiled_for<Tag, Kernel, kSet + 1>(set, p);
  }
  return compiled<kSet, Tag, Kernel>(p);
}

template <class T, class Visit>
void for_each_row(const Array& array, Visit visit) {
  for (int64_t batch = 0; array.given && batch < array.size[0]; ++batch) {
    for (int64_t row = 0; row < array.size[1]; ++row) visit(array.at<T>(batch, row), batch, row);
  }
}

template <class T>
void add_rows(const Array& from, const Array& total) {
  for_each_row<T>(from, [&](const T* terms, int64_t batch, int64_t row) {
    T* sum = total.at<T>(batch, row);
    for (int64_t i = 0; i < total.size[2]; ++i) sum[i] += terms[i];
  });
}

// A copy of the problem for each split. Every split but the first adds the gradient of the shorter
// side to an array of its own, and `merge` then adds those to the caller's.
template <class T>
class SplitGradients {
 public:
  SplitGradients(const PairProblem& p, const Schedule& schedule)
      : problems_(schedule.splits, p),
        side_(schedule.x_is_shorter ? &PairProblem::grad_x : &PairProblem::grad_y),
        copies_((schedule.splits - 1) * (p.*side_).elements()) {
    for (int split = 1; split < schedule.splits; ++split) {
      Array& copy = problems_[split].*side_;
      copy.data = copies_.data() + (split - 1) * copy.elements();
      copy.stride[0] = copy.size[1] * copy.size[2];
      copy.stride[1] = copy.size[2];
    }
  }

  const PairProblem& operator[](int split) const { return problems_[split]; }

  void merge() const {
    for (size_t split = 1; split < problems_.size(); ++split)
      add_rows<T>(problems_[split].*side_, problems_[0].*side_);
  }

 private:
  std::vector<PairProblem> problems_;
  Array PairProblem::* side_;
  std::vector<T> copies_;
};

// Runs the jobs round by round. Ten times a second the threads stop, so that Ctrl-C can get
// through.
template <class RunJob>
void run_rounds(Schedule& schedule, const Context& context, RunJob run_job) {
  using Clock = std::chrono::steady_clock;
  std::vector<PairJob>& jobs = schedule.jobs;
  Clock::time_point deadline = Clock::now() + kSignalInterval;
  for (size_t begin = 0, end = 0; begin < jobs.size();) {
    while (end < jobs.size() && jobs[end].round == jobs[begin].round) ++end;
    if (Clock::now() >= deadline) {
      context.check_signals();
      deadline = Clock::now() + kSignalInterval;
    }
    std::atomic<size_t> next{begin};
    const int workers = int(std::min<size_t>(schedule.threads, end - begin));
    run_in_parallel(context, workers, [&](int64_t worker) {
      for (size_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < end;) {
        PairJob job = jobs[i];  // It is copied, since neighbours in the list share cache lines.
        run_job(job, worker);
        jobs[i] = job;
        if (Clock::now() >= deadline) break;
      }
    });
    begin = std::min(next.load(), end);
  }
}

// Runs a schedule, and completes the gradients. Each job is left with its part of the loss.
template <class T>
void run_schedule(const PairProblem& op, Schedule& schedule, PairKernel kernel,
                  const Context& context) {
  for (const Array* grad : {&op.grad_x, &op.grad_y}) {
    if (schedule.jobs.empty())  // With no pairs, no job would write the gradients.
      for_each_row<T>(*grad, [&](T* row, int64_t, int64_t) { std::fill_n(row, op.width(), T(0)); });
  }
  const SplitGradients<T> splits(op, schedule);
  const ThreadScratch scratch(schedule.threads, kernel.scratch_bytes(op, schedule.most_rows));
  run_rounds(schedule, context, [&](PairJob& job, int64_t worker) {
    kernel.run(op, splits[job.split], job, scratch[worker]);
  });
  splits.merge();
  if (!op.grad_c) return;
  std::fill_n(op.grad_c, op.segments, 0.);
  for (const PairJob& job : schedule.jobs) op.grad_c[job.segment] += job.grad_c;
}

template <class T, class Op>
void launch_pairs_in(const Op& op, const Context& context) {
  const auto& reduction = op.reduction;
  const Array* const gaps = reduction.kHasGradient ? nullptr : reduction.saved_gaps();
  for (const Array* result : {reduction.matrix(), gaps, &op.grad_x, &op.grad_y}) {
    if (result) prefer_huge_pages(*result);
  }
  std::vector<int64_t> counts(op.segments);
  for (int64_t index = 0; index < op.segments; ++index) {
    const auto segment = op.segment(index);
    counts[index] = segment.count;
    for (int64_t i = segment.count; op.grad_x.given && i < segment.padded_count; ++i)
      std::fill_n(segment.template point<T>(op.grad_x, i), op.width(), T(0));
  }
  Schedule schedule(op, counts, reduction.splits(), reduction.kIgnoresOrder, context.threads);
  run_schedule<T>(op, schedule, compiled_for<Op, PairKernel>(context.set, op), context);
  if constexpr (Op::Reduction::kHasLoss) {
    std::vector<double> loss(reduction.loss.size[2]);
    for (const PairJob& job : schedule.jobs) loss[reduction.divisor ? 0 : job.segment] += job.loss;
    std::copy(loss.begin(), loss.end(), static_cast<T*>(reduction.loss.data));
  }
}

template <class Op>
void launch_pairs(Arguments& arguments, const Context& context) {
  const Op op = read_op<Op>(arguments);
  op.layout.check(op);
  op.x.dtype == Dtype::kFloat32 ? launch_pairs_in<float>(op, context)
                                : launch_pairs_in<double>(op, context);
}

// Gives each thread a span of the rows, each of which has so many `elements` to read. A kernel
// works with one c. So if each row has its own, the span is cut wherever that changes.
template <class Problem>
void launch_rows(const Problem& p, int64_t elements, RowKernel<Problem> kernel,
                 const Context& context) {
  const int64_t rows = p.rows(), wanted = rows * (elements + kRowCost) / kLeastRowCostPerThread;
  const int workers = threads_for(context, wanted);
  const Scalar& c = p.space.given_c;
  run_in_parallel(context, workers, [&](int64_t worker) {
    const int64_t end = rows * (worker + 1) / workers;
    for (int64_t start = rows * worker / workers, stop; start < end; start = stop) {
      stop = c.stride == 0 ? end : start + 1;
      while (stop < end && c.at(stop) == c.at(start)) ++stop;
      kernel(p, {start, stop - start});
    }
  });
}

}  // namespace hyperbolic
