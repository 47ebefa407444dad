// Attention's launchers, which spread the rows over the threads and choose each row's precision.
#pragma once

#include <numeric>
#include <thread>

#include "cpu/attention/jobs.h"

namespace hyperbolic::attention {
namespace {

// The threads of one call, each with its scratch memory.
class Threads {
 public:
  const Kernels kernels;
  const int count;
  const int64_t block_rows;  // Blocks are smaller if some threads would otherwise have none.

  Threads(const Attention& p, const Context& context)
      : kernels(compiled_for<Attention, Kernels>(context.set, p)),
        count(threads_for(context, double(p.items()) * p.rows() * p.keys() *
                                       (p.width() + p.value_width() + kRowCost) /
                                       kLeastPairCostPerThread)),
        block_rows(
            clamp(p.items() * p.rows() / (2 * count) / kTile * kTile, kTile, kAttentionRows)),
        context_(context),
        scratch_(count, kernels.scratch_bytes(p)) {}

  // Calls `run(job, scratch)` for the jobs from 0 to `jobs` - 1, unless the user interrupts them.
  template <class Run>
  void run(int64_t jobs, Run run) {
    std::atomic<int64_t> next{0};
    run_in_parallel(context_, int(smaller<int64_t>(count, jobs)), [&](int64_t worker) {
      for (int64_t job; (job = next++) < jobs && !is_interrupted();) run(job, scratch_[worker]);
    });
    if (interruption_) std::rethrow_exception(interruption_);
  }

  // A job may take seconds, so it asks this between its blocks. Only the thread that came from
  // Python can look for Ctrl-C, which it does ten times a second.
  bool is_interrupted() {
    if (std::this_thread::get_id() == caller_ && !is_stopped_ && Clock::now() >= deadline_) {
      try {
        context_.check_signals();
      } catch (...) {
        interruption_ = std::current_exception();
        is_stopped_ = true;
      }
      deadline_ = Clock::now() + kSignalInterval;
    }
    return is_stopped_;
  }

  // Appends the blocks of some rows of an item. Under a causal mask the last take the longest, so
  // they come first.
  void cut(int64_t item, const std::vector<int64_t>& rows, std::vector<RowList>& blocks) const {
    for (int64_t block = divide_up(rows.size(), block_rows) - 1; block >= 0; --block) {
      const int64_t start = block * block_rows;
      blocks.push_back(
          {item, &rows[start], int(smaller<int64_t>(block_rows, rows.size() - start))});
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  const Context& context_;
  const ThreadScratch scratch_;
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point deadline_ = Clock::now() + kSignalInterval;
  std::exception_ptr interruption_;
  std::atomic<bool> is_stopped_{false};
};

void launch_forward(Arguments& arguments, const Context& context) {
  const Attention p = read_op<Attention>(arguments, true);
  const int64_t items = p.items(), rows = p.rows();
  Threads threads(p, context);
  if (rows <= kMostScannedRows && p.keys_for(rows - 1) > kTile) {
    return threads.run(items * rows, [&](int64_t job, void* scratch) {
      threads.kernels.scan(p, job / rows, job % rows, scratch);
    });
  }

  std::vector<InFloat64> passes(items * rows, InFloat64::kBothPasses);
  const auto run = [&](const std::vector<RowList>& blocks, bool in_float64) {
    threads.run(blocks.size(), [&](int64_t job, void* scratch) {
      const RowList block = blocks[job];
      threads.kernels.forward(p, block, in_float64, &passes[block.item * rows], scratch);
    });
  };
  std::vector<int64_t> every_row(rows);
  std::iota(every_row.begin(), every_row.end(), 0);
  std::vector<RowList> blocks;
  for (int64_t item = 0; item < items; ++item) threads.cut(item, every_row, blocks);
  run(blocks, !p.is_single());
  if (!p.is_single()) return;

  blocks.clear();
  std::vector<std::vector<int64_t>> left(items);
  for (int64_t item = 0; item < items; ++item) {
    for (int64_t row = 0; row < rows; ++row) {
      if (passes[item * rows + row] != InFloat64::kNeither) left[item].push_back(row);
    }
    threads.cut(item, left[item], blocks);
  }
  run(blocks, true);
}

// The backward pass, for results in R.
//
// A job is one group of items, which alone adds to the gradients of its keys and values. With too
// few groups for the threads, a group's rows are dealt out to several splits. Each but the first
// then adds to a copy of those gradients, and the copies are added in order.
template <class R>
class Gradients {
 public:
  Gradients(const Attention& p, const Context& context)
      : p_(p),
        threads_(p, context),
        groups_(p.k.size[0]),
        copy_size_(p.keys() * (p.width() + p.value_width())),
        splits_(count_splits()),
        copies_(new R[groups_ * (splits_ - 1) * copy_size_]),
        of_scale_(splits_ * p.items()),
        of_c_(splits_ * p.items()) {}

  void run() {
    threads_.run(groups_ * splits_, [&](int64_t job, void* scratch) {
      if (!run_job(job, !p_.is_single(), scratch)) run_job(job, true, scratch);
    });
    if (!merge_scalars()) {
      threads_.run(groups_ * splits_,
                   [&](int64_t job, void* scratch) { run_job(job, true, scratch); });
      merge_scalars();
    }
    if (splits_ > 1) threads_.run(groups_, [&](int64_t group, void*) { add_copies(group); });
  }

 private:
  using Limits = AttentionLimits;

  int64_t count_splits() const {
    if (groups_ >= 4 * threads_.count) return 1;
    const int64_t wanted = threads_.count / std::gcd<int64_t>(threads_.count, groups_);
    const int64_t blocks = p_.group_size() * divide_up(p_.rows(), threads_.block_rows);
    const int64_t affordable =
        1 + kMostCopiedGradientBytes / (groups_ * copy_size_ * sizeof(R) + 1);
    return clamp(smaller(wanted, blocks), 1, affordable);
  }

  // Returns empty sums that have the gradients of a split's keys and values.
  GradientSums sums_for(int64_t group, int64_t split) const {
    GradientSums sums{p_.grad_k, p_.grad_v, 0, 0, 0, 0, {}, {}};
    R* copy = split ? &copies_[(group * (splits_ - 1) + split - 1) * copy_size_] : nullptr;
    for (Array* grad : {&sums.grad_k, &sums.grad_v}) {
      grad->data = split ? copy : grad->at<R>(group, 0);
      grad->size[0] = 1;
      if (split) grad->stride[1] = grad->size[2], copy += grad->elements();
    }
    return sums;
  }

  // Returns whether the gradients of the points are exact enough.
  bool run_job(int64_t job, bool all_in_float64, void* scratch) {
    const int64_t group = job / splits_, split = job % splits_, size = p_.group_size();
    GradientSums sums = sums_for(group, split);
    for (const Array* grad : {&sums.grad_k, &sums.grad_v})
      for_each_row<R>(*grad, [&](R* row, int64_t, int64_t) { std::fill_n(row, grad->size[2], 0); });

    const int64_t blocks_per_item = divide_up(p_.rows(), threads_.block_rows);
    for (int64_t item = group * size; item < (group + 1) * size; ++item) {
      std::vector<int64_t> rows[2];  // those in float32, and those in float64
      for (int64_t row = 0; row < p_.rows(); ++row) {
        if ((item * blocks_per_item + row / threads_.block_rows) % splits_ != split) continue;
        rows[all_in_float64 || p_.statistics.at<R>(item, row)[1] < 0].push_back(row);
      }
      for (const int64_t row : rows[true]) {  // An attempt in float32 may have added to these.
        if (p_.grad_mask.given) std::fill_n(p_.grad_mask.at<R>(item, row), p_.keys(), 0);
      }
      sums.scale = sums.c = {};
      for (const bool in_float64 : {false, true}) {
        std::vector<RowList> blocks;
        threads_.cut(item, rows[in_float64], blocks);
        for (const RowList& block : blocks) {
          if (threads_.is_interrupted()) return true;
          threads_.kernels.backward(p_, block, in_float64, sums, scratch);
        }
      }
      of_scale_[item * splits_ + split] = sums.scale;
      of_c_[item * splits_ + split] = sums.c;
    }
    if (p_.grad_mask.given &&
        !is_within(sums.logit_error2, sums.grad_logit_norm2, Limits::kBiasGradientError))
      return false;
    constexpr double kMost = Limits::kGradientError;
    return sums.error2 == 0 || (is_within(sums.error2, sums.grad_x_norm2, kMost) &&
                                is_within(sums.error2, threads_.kernels.norm2(sums.grad_k), kMost));
  }

  bool is_within(double error2, double norm2, double fraction) const {
    const double limit = fraction * p_.slack;
    return error2 == 0 || (error2 <= limit * limit * norm2 && norm2 < INFINITY);
  }

  bool merge_scalars() const {
    const bool is_scale_exact = merge(of_scale_, p_.given_scale, p_.grad_scale);
    return merge(of_c_, p_.given_c, p_.grad_c) && is_scale_exact;
  }

  // Adds up the splits' gradients of the scale or of c, and returns whether they are exact enough.
  bool merge(const std::vector<ScalarGradient>& parts, const Scalar& given, double* result) const {
    if (!result) return true;
    double error2 = 0, norm2 = 0, total = 0;
    for (int64_t item = 0; item < p_.items(); ++item) {
      result[item] = 0;
      for (int64_t at = item * splits_; at < (item + 1) * splits_; ++at)
        result[item] += parts[at].value, error2 += parts[at].error2;
      norm2 += result[item] * result[item], total += result[item];
    }
    return is_within(error2, given.stride == 0 ? total * total : norm2, Limits::kGradientError);
  }

  void add_copies(int64_t group) const {
    for (int64_t split = 1; split < splits_; ++split) {
      const GradientSums copy = sums_for(group, split);
      add_rows<R>(copy.grad_k, sums_for(group, 0).grad_k);
      add_rows<R>(copy.grad_v, sums_for(group, 0).grad_v);
    }
  }

  const Attention& p_;
  Threads threads_;
  const int64_t groups_, copy_size_, splits_;
  const std::unique_ptr<R[]> copies_;
  std::vector<ScalarGradient> of_scale_, of_c_;  // for each item, and within that each split
};

void launch_backward(Arguments& arguments, const Context& context) {
  const Attention p = read_op<Attention>(arguments, false);
  p.is_single() ? Gradients<float>(p, context).run() : Gradients<double>(p, context).run();
}

}  // namespace
}  // namespace hyperbolic::attention
