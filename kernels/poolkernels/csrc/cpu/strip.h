// A strip is a range of result columns, narrow enough that the source columns under it stay in the cache.
// This holds its geometry as tables, which all rows share, so that no inner loop divides or clips.
#pragma once

#include <span>

#include "cpu/reductions.h"

namespace pool::cpu {

inline constexpr int64_t kCellsPerStrip = 4096;

// From a window's first tap to its last, padding included.
template <class Op>
int64_t window_span(const Op& op) {
  return Op::kBackward ? op.most_taps(kWidth) : (op.axes[kWidth].kernel - 1) * op.axes[kWidth].dilation + 1;
}

// Bounds the real source columns under `columns` result columns.
template <class Op>
int64_t sources_under(const Op& op, int64_t columns) {
  const Axis& width = op.axes[kWidth];
  const int64_t advance = width.adaptive  ? ceil_div((columns - 1) * op.sources(kWidth), op.results(kWidth))
                          : Op::kBackward ? ceil_div(columns - 1, width.stride)
                                          : (columns - 1) * width.stride;
  return smaller(advance + window_span(op), op.sources(kWidth));
}

// The width of even strips that have about `room` columns, of both results and sources.
template <class Op>
int64_t strip_columns(const Op& op, int64_t room, int64_t multiple) {
  const int64_t all = op.results(kWidth);
  const int64_t fitting = larger<int64_t>(room / larger<int64_t>(op.sources(kWidth) / all, 1), multiple);
  if (fitting >= all) return all;
  // In whole strides, the strips of a backward pass all have one shape.
  if (Op::kBackward && op.axes[kWidth].stride < fitting / multiple) multiple *= op.axes[kWidth].stride;
  return smaller(ceil_div(ceil_div(all, ceil_div(all, fitting)), multiple) * multiple, all);
}

// Shares out the rows of all strips; `cost` is that of one. Each thread calls work(each), where each(body) calls
// body(the strip's first column, first row, end row) for the thread's share.
template <class Op, class Work>
void for_each_strip(const Op& op, Host& host, int64_t columns, int64_t cost, const Work& work) {
  const int64_t rows = op.result_rows();
  parallel_for(host, ceil_div(op.results(kWidth), columns) * rows, cost / 2, [&](int64_t task, int64_t end) {
    work([&](const auto& body) {
      while (task < end) {
        const int64_t row = task % rows, count = smaller(rows - row, end - task);
        body(task / rows * columns, row, row + count);
        task += count;
      }
    });
  });
}

// Pixels whose taps have the same count and tags: first, first + step, and so on before `end`.
struct Run {
  int32_t first, end, step;
  int32_t copies;  // each stands for this many equal pixels in a row
};

template <class Op>
class Strip {
  using Tag = typename Op::Tag;

 public:
  // `margin` bounds how far a pass reads outside the real source columns.
  Strip(const Op& op, int64_t most_columns, int64_t margin)
      : op_(op),
        most_columns_(most_columns),
        capacity_(whole_vectors(most_columns)),
        margin_(margin),
        numbers_(3 * capacity_),
        tags_(capacity_ + (Op::kBackward ? sources_under(op, most_columns) + 2 * margin : 0)),
        runs_(op.channels > 1 ? most_columns : 0) {
    tap_step = Op::kBackward ? 0 : op.tap_tag(kWidth, 1, 0);
    streams = Op::kBackward && op.channels % (4 * kLanes) == 0 &&
              is_worth_streaming(op.result_size(), op.source_size) && starts_a_line(op.call.result);
    firsts = numbers_.data(), counts = firsts + capacity_, skips = counts + capacity_;
    result_tags = tags_.data(), weights = result_tags + capacity_ + (Op::kBackward ? margin : 0);
  }

  // Returns false if the strip has the same shape as before, as those in the middle of a long row do.
  bool move_to(int64_t new_begin) {
    const int64_t new_columns = smaller(most_columns_, op_.results(kWidth) - new_begin);
    if (new_begin == begin && columns > 0) return false;
    const bool same = new_columns == columns && is_inner(tabled_at_) && is_inner(new_begin) &&
                      (!Op::kBackward || (new_begin - tabled_at_) % width().stride == 0);
    begin = new_begin, columns = new_columns;
    const auto head = op_.taps(kWidth, begin), tail = op_.taps(kWidth, begin + columns - 1);
    const bool dilated = width().dilation > 1;
    first_source = dilated ? larger<int64_t>(width().start(begin), 0) : head.first;
    const int64_t end = dilated ? smaller(width().start(begin + columns - 1) + window_span(op_), width().input)
                                : tail.first + tail.count;
    sources = end - first_source;
    lead = Op::kBackward ? first_source - (begin + width().padding - width().kernel + 1)
                         : first_source - width().start(begin);
    if (!same) tabulate();
    shift = op_.shift_tag(begin - tabled_at_);
    return !same;
  }

  int64_t first_result(int64_t row) const { return (row * op_.results(kWidth) + begin) * op_.channels; }

  // How far idle lanes may spill from a row, if the rows after it, up to `end_row`, are written later.
  int64_t owned_end(int64_t row, int64_t end_row) const {
    return first_result(columns == op_.results(kWidth) ? end_row - 1 : row) + columns * op_.channels;
  }

  // The tag of a real tap of the result at x.
  POOL_INLINE Tag tag(int64_t x, int64_t tap) const {
    if (!Op::kBackward) return Tag(skips[x] + tap) * tap_step;
    return Op::kReadsTaps ? Op::join(weights[firsts[x] + tap], result_tags[x]) : weights[firsts[x] + tap];
  }

  // With channels only: they cover the strip.
  std::span<const Run> runs() const { return {runs_.data(), run_count_}; }

  int64_t begin = 0, columns = 0;         // of the result
  int64_t first_source = 0, sources = 0;  // the real columns under them
  int64_t lead = 0;                       // columns of padding before those, if the windows slide evenly
  int64_t least_count = 0, most_count = 0;
  Int *firsts, *counts, *skips;  // each result's Taps, counted from `first_source`
  Tag* result_tags;              // to be joined with `shift`
  Tag shift;
  Tag tap_step;  // forward only: the tag of tap 1
  Tag* weights;  // backward only: each source column's tag
  bool streams;  // backward only: groups of channels are whole cache lines, and go past the cache

 private:
  const Axis& width() const { return op_.axes[kWidth]; }

  // No window near the strip that starts at `column` is cut short.
  bool is_inner(int64_t column) const {
    const int64_t scale = Op::kBackward ? 1 : width().stride, span = width().kernel * width().dilation;
    return !width().adaptive && column * scale >= span && (column + columns) * scale + span <= width().input;
  }

  void tabulate() {
    tabled_at_ = begin;
    least_count = INT64_MAX, most_count = 1;
    for (int64_t x = 0; x < columns; ++x) {
      const auto taps = reach(op_, kWidth, begin + x);
      firsts[x] = Int(taps.first - first_source), counts[x] = Int(taps.count), skips[x] = Int(taps.skipped);
      result_tags[x] = taps.tag;
      least_count = smaller(least_count, taps.count), most_count = larger(most_count, taps.count);
      if (!Op::kBackward && !width().adaptive && taps.count == width().kernel) x = repeat_whole_window(x);
    }
    for (int64_t x = columns; x < whole_vectors(columns); ++x) firsts[x] = counts[x] = skips[x] = 0, result_tags[x] = 1;
    if constexpr (Op::kBackward) {
      for (int64_t x = -margin_; x < sources + margin_; ++x)
        weights[x] = x >= 0 && x < sources ? op_.tap_tag(kWidth, 0, first_source + x) : 0;
    }
    if (op_.channels > 1) find_runs();
  }

  // Fills in the whole windows after the one at x, which differ only by their place. Returns the last of them.
  int64_t repeat_whole_window(int64_t x) {
    const int64_t stride = width().stride, room = width().input - width().start(begin + x) - window_span(op_);
    const int64_t more = smaller(room / stride, columns - 1 - x);
    const Int first = firsts[x], count = counts[x];
    const Tag tag = result_tags[x];
    for (int64_t i = 1; i <= more; ++i) firsts[x + i] = first + Int(i * stride);
    for (int64_t i = 1; i <= more; ++i) counts[x + i] = count, skips[x + i] = 0;
    for (int64_t i = 1; i <= more; ++i) result_tags[x + i] = Op::join(tag, op_.shift_tag(i));
    return x + more;
  }

  bool alike(int64_t x, int64_t other) const {
    if (counts[x] != counts[other]) return false;
    for (int64_t tap = 0; tap < (Op::kBackward ? counts[x] : 1); ++tap)
      if (tag(x, tap) != tag(other, tap)) return false;
    return true;
  }

  // How many pixels from x on, before `end`, have the same sources.
  int64_t equal_pixels(int64_t x, int64_t end) const {
    int64_t next = x + 1;
    while (Op::kRepeats && next < smaller(end, x + 16) && firsts[next] == firsts[x] && counts[next] == counts[x])
      ++next;
    return next - x;
  }

  void find_runs() {
    // A backward pass repeats with the stride. Pixels that spill over their neighbours must go in order, though.
    const int64_t step = Op::kBackward && op_.channels >= kLanes ? width().stride : 1;
    // Runs that interleave should stay in the cache together.
    const int64_t most = step == 1 ? columns : 2048 / op_.channels;
    run_count_ = 0;
    for (int64_t x = 0; x < columns;) {
      const int64_t equal = equal_pixels(x, columns), limit = step == 1 && equal > 1 ? x : smaller(columns, x + most);
      int64_t end = x + step;
      const auto continues = [&] {
        return step == 1 ? equal_pixels(end, columns) == 1 : firsts[end] == firsts[end - step] + 1;
      };
      while (end < limit && alike(end, end - step) && continues()) ++end;
      const int64_t periods = (end - x) / step;
      if (periods == 1) {
        runs_[run_count_++] = {int32_t(x), int32_t(x + 1), 1, int32_t(equal)};
        x += equal;
        continue;
      }
      end = x + periods * step;
      for (int64_t first = x, copies; first < x + step; first += copies) {
        copies = equal_pixels(first, x + step);
        runs_[run_count_++] = {int32_t(first), int32_t(end), int32_t(step), int32_t(copies)};
      }
      x = end;
    }
  }

  const Op& op_;
  int64_t most_columns_, capacity_, margin_, tabled_at_ = 0;
  Buffer<Int> numbers_;
  Buffer<Tag> tags_;
  Buffer<Run> runs_;
  size_t run_count_ = 0;
};

}  // namespace pool::cpu
