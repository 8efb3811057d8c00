// Reduces one window at a time, straight from the tensor. It takes any call, with little scratch, and wins where
// windows are long or far apart, so that what it pays for each window is small beside the window itself.
// Lanes are channels, or with one channel, neighbouring taps. Long sums go by halves, which keeps their error small.
// Too few windows to occupy the threads are cut into pieces; the shape alone decides where, so the bits never vary.
#pragma once

#include <atomic>

#include "cpu/fold.h"

namespace pool::cpu {

template <class Op>
class WindowWorker {
  using State = typename Op::State;
  using Tag = typename Op::Tag;

 public:
  static constexpr int64_t kMostChannels = 2048;

  // A unit of work is one result pixel's next kMostChannels channels.
  static int64_t units_per_pixel(const Op& op) { return ceil_div(op.channels, kMostChannels); }
  static int64_t cells_per_unit(const Op& op) { return whole_vectors(smaller(op.channels, kMostChannels)); }
  static int64_t most_taps(const Op& op) { return op.most_lines() * op.most_taps(kWidth); }

  [[gnu::noinline]] WindowWorker(const Op& op, int64_t unit)
      : op_(op),
        along_(!Op::kBackward && op.channels == 1 && op.axes[kWidth].dilation == 1),
        leaf_taps_(leaf_taps()),
        unit_cells_(cells_per_unit(op)),
        buffer_(unit_cells_ * (2 + 63 - __builtin_clzll(most_taps(op) / leaf_taps_ * 2 + 1))),
        pixel_(unit / units_per_pixel(op)),
        channel_(unit % units_per_pixel(op) * kMostChannels),
        plane_(pixel_) {
    for (const int axis : {kWidth, kHeight, kDepth}) {
      at_[axis] = plane_ % op.results(axis), plane_ /= op.results(axis);
      reaches_[axis] = reach(op, axis, at_[axis]);
    }
  }

  POOL_INLINE void next_unit() {
    if ((channel_ += kMostChannels) < op_.channels) return;
    channel_ = 0, ++pixel_;
    for (int axis = kWidth; axis >= kDepth; --axis) {
      if (op_.results(axis) == 1) continue;
      if (++at_[axis] == op_.results(axis)) at_[axis] = 0;
      reaches_[axis] = reach(op_, axis, at_[axis]);
      if (at_[axis] != 0) return;
    }
    ++plane_;
  }

  POOL_INLINE int64_t taps() const { return reaches_[kDepth].count * reaches_[kHeight].count * reaches_[kWidth].count; }
  POOL_INLINE Cells<State> cells() const { return buffer_.cells(); }

  // Reduces the window's real taps [begin, end), counted in scan order.
  [[gnu::noinline]] void reduce(int64_t begin, int64_t end, Cells<State> into, int64_t depth = 1) {
    if (end - begin <= leaf_taps_) return reduce_leaf(begin, end, into);
    const int64_t middle = begin + (end - begin) / 2;
    const auto later = cells() + depth * unit_cells_;
    reduce(begin, middle, into, depth + 1);
    reduce(middle, end, later, depth + 1);
    combine(into, later);
  }

  void combine(Cells<State> into, Cells<State> later) const {
    for (int64_t at = 0; at < length(); at += kLanes) into.set(at, Op::mix(into.get(at), later.get(at)));
  }

  // Writes the unit's results, and may spill over the others up to `owned_end`.
  POOL_INLINE void finish(Cells<State> from, int64_t owned_end) {
    const Results<Op::kRounds> results(op_.call);
    const Tag tag = Op::join(Op::join(reaches_[kDepth].tag, reaches_[kHeight].tag), reaches_[kWidth].tag);
    const int64_t first = pixel_ * op_.channels + channel_, count = length();
    if (along_) {
      watch.see(from.get(0));
      from.set(0, mix_lanes<Op>(from.get(0)));
    }
    for (int64_t at = 0; at < count; at += kLanes)
      results.put(first + at, Op::finish(from.get(at), tag), owned_end - first - at);
  }

  ZeroWatch<Op> watch;

 private:
  // The most taps that are added in one go.
  int64_t leaf_taps() const {
    if (!Op::kRounds) return INT64_MAX;
    const int64_t longest = along_ ? kLongestRun : op_.channels < kLanes && !Op::kBackward ? 512 * kLanes : 512;
    return smaller(longest, 64 * op_.most_taps(kWidth));
  }

  POOL_INLINE int64_t length() const { return smaller(op_.channels - channel_, kMostChannels); }

  // A sum over pixels smaller than a vector takes kLanes of them as one. Returns how many pixels it added.
  int64_t fold_packed(const Source<Op>& source, int64_t first, int64_t count, Cells<State> into, bool fresh) const {
    if constexpr (is_same<Op, Mean>) {
      const int64_t channels = op_.channels;
      if (channels >= kLanes || count < 4 * kLanes) return 0;
      Lane sums[kLanes * kLanes] = {};
      const Cells<State> packed{sums, nullptr};
      const auto line = [&](int64_t n) POOL_LAMBDA { return Line<Tag>{first + n * kLanes * channels, 1}; };
      fold_lines(source, count / kLanes, line, kLanes * channels, packed, true);
      State total = fresh ? Op::identity() : into.get(0);
      for (int64_t pixel = 0; pixel < kLanes; ++pixel) total = Op::mix(total, packed.get(pixel * channels));
      into.set(0, total);
      return count / kLanes * kLanes;
    }
    return 0;
  }

  [[gnu::noinline]] void reduce_leaf(int64_t begin, int64_t end, Cells<State> into) {
    if (begin == end) return into.fill(length(), Op::identity());
    const Op& op = op_;
    const auto &depth = reaches_[kDepth], &height = reaches_[kHeight], &width = reaches_[kWidth];
    int64_t i = 0, j = 0, k = 0;
    if (begin > 0)
      k = begin % width.count, j = begin / width.count % height.count, i = begin / width.count / height.count;
    const Source<Op> source(op);
    for (int64_t tap = begin; tap < end; k = 0) {
      const int64_t count = smaller(width.count - k, end - tap);
      const Line<Tag> row = line_at(op, plane_, depth, i, height, j);
      const int64_t first = row.offset + source_of(op, kWidth, width, k) * op.channels + channel_;
      const auto tag = [&](int64_t n) POOL_LAMBDA { return Op::join(row.tag, tag_of(op, kWidth, width, k + n)); };
      if (!along_) {
        const int64_t step = smaller(op.axes[kWidth].dilation, op.sources(kWidth)) * op.channels;
        const auto line = [&](int64_t n) POOL_LAMBDA { return Line<Tag>{first + n * step, tag(n)}; };
        const int64_t done = fold_packed(source, first, count, into, tap == begin);
        const auto rest = [&](int64_t n) POOL_LAMBDA { return line(done + n); };
        fold_lines(source, count - done, rest, length(), into, tap == begin && done == 0);
      } else if constexpr (!Op::kBackward) {
        const State run = fold_along(source, first, count, tag(0));
        into.set(0, tap == begin ? run : Op::mix(into.get(0), run));
      }
      tap += count;
      if (++j == height.count) j = 0, ++i;
    }
  }

  const Op& op_;
  const bool along_;
  const int64_t leaf_taps_, unit_cells_;
  CellBuffer<State> buffer_;  // the unit's cells, then those of each halving
  int64_t pixel_, channel_, plane_, at_[3];
  Reach<Tag> reaches_[3];
};

// Returns false if the results must be redone with positions: see ZeroWatch.
template <class Op>
bool pool_window_by_window(const Op& op, Host& host) {
  using Worker = WindowWorker<Op>;
  constexpr int64_t kEnoughTasks = 128;
  const int64_t per_pixel = Worker::units_per_pixel(op), cells = Worker::cells_per_unit(op);
  const int64_t units = op.planes * op.results(kDepth) * op.results(kHeight) * op.results(kWidth) * per_pixel;
  const auto first_result = [&](int64_t unit) {
    return unit / per_pixel * op.channels + unit % per_pixel * Worker::kMostChannels;
  };
  const int64_t cost = Worker::most_taps(op) * smaller(op.channels, cells);
  const int64_t pieces = smaller(kEnoughTasks / units, cost / kElementsPerThread);
  if (pieces < 2) {
    std::atomic<bool> exact = true;
    parallel_for(host, units, cost + 64, [&](int64_t unit, int64_t end) {
      Worker worker(op, unit);
      for (const int64_t owned_end = first_result(end); unit < end; ++unit, worker.next_unit()) {
        worker.reduce(0, worker.taps(), worker.cells());
        worker.finish(worker.cells(), owned_end);
      }
      if (worker.watch.saw_negative_zero()) exact = false;
    });
    return exact;
  }
  const CellBuffer<typename Op::State> partials(units * pieces * cells);
  parallel_for(host, units * pieces, cost / pieces, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      Worker worker(op, task / pieces);
      const int64_t piece = task % pieces, taps = worker.taps();
      worker.reduce(taps * piece / pieces, taps * (piece + 1) / pieces, worker.cells());
      // Copied afterwards: neighbouring partials share cache lines between threads.
      for (int64_t at = 0; at < cells; at += kLanes) partials.cells().set(task * cells + at, worker.cells().get(at));
    }
  });
  Worker worker(op, 0);
  for (int64_t unit = 0; unit < units; ++unit, worker.next_unit()) {
    const auto total = partials.cells() + unit * pieces * cells;
    for (int64_t piece = 1; piece < pieces; ++piece) worker.combine(total, total + piece * cells);
    worker.finish(total, first_result(units));
  }
  return !worker.watch.saw_negative_zero();
}

}  // namespace pool::cpu
