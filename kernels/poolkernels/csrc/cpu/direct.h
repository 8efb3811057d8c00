// Channels-last pooling in one pass: lanes are channels, and each window is reduced in registers, in scan order.
// Wins while windows are small or barely overlap; beyond that the separable kernel loads less.
#pragma once

#include "cpu/rows.h"

namespace pool::cpu {

// The most taps in a window: a sum is not split into blocks here.
template <class Op>
inline constexpr int64_t kMostDirectTaps = Op::kRounds ? kTermsPerBlock : 256;

// Calls reduce(states, offset) for the groups of vectors of a run's pixels, and writes them. `offset` is that of
// the pixel's first tap along the row. A pixel's last vector overlaps the one before it; that of a pixel smaller
// than a vector spills over those after it, up to `owned_end`.
template <int Abreast, class Op, class Reduce>
POOL_INLINE void write_pixels(const Op& op, const Strip<Op>& strip, Run run, int64_t row_result,
                              typename Op::Tag row_tag, int64_t owned_end, const Reduce& reduce) {
  const Results<Op::kRounds> results(op.call);
  const int64_t channels = op.channels, last_vector = larger<int64_t>(channels - kLanes, 0);
  const Int* firsts = strip.firsts;
  const auto* result_tags = strip.result_tags;
  for (int64_t x = run.first; x < run.end; x += run.step) {
    const int64_t first = firsts[x] * channels, result = row_result + x * channels;
    const auto tag = Op::join(result_tags[x], row_tag);
    for_each_group<Abreast>(channels, [&]<int Count>(Fixed<Count>, int64_t channel) POOL_LAMBDA {
      if (Count == 1) channel = smaller(channel, last_vector);
      typename Op::State states[Count];
      reduce(states, first + channel);
      unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Op::finish(states[i], tag); });
      for (int64_t copy = 0, at = result + channel; copy < (Op::kRepeats ? run.copies : 1); ++copy, at += channels)
        results.put(at, states, Count == 1 ? owned_end - at : kLanes);
    });
  }
}

template <class Op>
[[gnu::noinline]] void reduce_row(const Op& op, const Strip<Op>& strip, const Rows<Op>& rows, int64_t owned_end) {
  using State = typename Op::State;
  using Tag = typename Op::Tag;
  const int64_t step = op.axes[kWidth].dilation * op.channels, result = strip.first_result(rows.first);
  const Source<Op> source = Source<Op>(op) + (rows.base + strip.first_source * op.channels);
  const Line<Tag>*const lines = rows.lines + rows.starts[0], *const end_line = rows.lines + rows.starts[1];
  const Tag row_tag = Op::join(rows.tags[0], strip.shift);
  for (const Run run : strip.runs()) {
    Line<Tag> taps[kMostDirectTaps<Op>];  // from a window's first column
    int64_t count = 0;
    for (const auto* line = lines; line != end_line; ++line) {
      const Tag line_tag = Op::kReadsTaps ? Op::join(line->tag, row_tag) : line->tag;
      POOL_SHORT_LOOP
      for (int64_t tap = 0; tap < strip.counts[run.first]; ++tap)
        taps[count++] = {line->offset + tap * step, Op::join(line_tag, strip.tag(run.first, tap))};
    }
    const auto reduce = [&]<int Count>(State(&states)[Count], int64_t offset) POOL_LAMBDA {
      fold_or_clear<Op>(states, count, [&, window = source + offset](int i, int64_t tap) POOL_LAMBDA {
        return window.template term<Count == 1>(taps[tap].offset + i * kLanes, taps[tap].tag);
      });
    };
    write_pixels<kMostAbreast<State>>(op, strip, run, result, row_tag, owned_end, reduce);
  }
}

template <class Op>
void pool_directly(const Op& op, Host& host) {
  const int64_t columns = strip_columns(op, larger(kCellsPerStrip * 8 / op.channels, 4 * window_span(op)), 1);
  const int64_t cost = columns * op.channels * op.most_lines() * op.most_taps(kWidth);
  for_each_strip(op, host, columns, cost, [&](const auto& each) {
    Strip<Op> strip(op, columns, 0);
    RowTable<Op> table(op);
    each([&](int64_t begin, int64_t row, int64_t end_row) {
      strip.move_to(begin);
      table.for_each_batch(strip, row, end_row, 1, [&](const Rows<Op>& rows) {
        reduce_row(op, strip, rows, strip.owned_end(rows.first, end_row));
      });
    });
  });
}

}  // namespace pool::cpu
