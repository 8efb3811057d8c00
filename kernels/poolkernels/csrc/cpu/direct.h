// Channels-last pooling in one pass: lanes are channels, and each window is reduced in registers, in scan order.
// Wins while windows are small or barely overlap; beyond that the separable kernel loads less.
#pragma once

#include "cpu/rows.h"

namespace pool::cpu {

// The most taps in a window: a sum is not split into blocks here.
template <class Op>
inline constexpr int64_t kMostDirectTaps = Op::kRounds ? kTermsPerBlock : 256;

// Calls reduce(states, first, apart) for the vectors of a run's pixels, and writes them. Vector i's first tap lies at
// first + apart(i) along the row. Channels go in groups of vectors; the vectors left over, in groups of pixels. A
// pixel's last vector overlaps the one before it; that of a pixel smaller than a vector spills over those after it, up
// to `owned_end`. Only a lone vector may be near the end of the source, and `near_end` asks for those.
template <int Abreast, class Op, class Reduce>
POOL_INLINE void write_pixels(const Op& op, const Strip<Op>& strip, Run run, int64_t row_result,
                              typename Op::Tag row_tag, int64_t owned_end, bool near_end, const Reduce& reduce) {
  using State = typename Op::State;
  const Results<Op::kRounds> results(op.call);
  const int64_t channels = op.channels, last_vector = larger<int64_t>(channels - kLanes, 0);
  const int64_t grouped = channels & -(kAbreast * kLanes), copies = Op::kRepeats ? run.copies : 1, step = run.step;
  const Int* firsts = strip.firsts;
  const auto* result_tags = strip.result_tags;
  const bool streams = strip.streams;
  const auto write_group = [&]<int Count>(Fixed<Count>, int64_t x, int64_t channel) POOL_LAMBDA {
    const int64_t first = firsts[x] * channels + channel;
    const auto tag = Op::join(result_tags[x], row_tag);
    State states[Count];
    reduce(states, first, [](int i) POOL_LAMBDA { return i * kLanes; });
    unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Op::finish(states[i], tag); });
    POOL_SHORT_LOOP
    for (int64_t copy = 0, at = row_result + x * channels + channel; copy < copies; ++copy, at += channels) {
      if constexpr (Op::kBackward && Count > 1) {
        if (streams) {
          results.stream(at, states);
          continue;
        }
      }
      results.put(at, states, owned_end - at);
    }
  };
  const auto write_groups = [&](int64_t x) POOL_LAMBDA {
    int64_t channel = 0;
    POOL_SHORT_LOOP
    for (; channel + Abreast * kLanes <= grouped; channel += Abreast * kLanes)
      write_group(Fixed<Abreast>{}, x, channel);
    if (Abreast > kAbreast && channel < grouped) write_group(Fixed<kAbreast>{}, x, channel);
  };
  // Copies of a pixel that spills must be written before the next pixel.
  const bool abreast = !near_end && (copies == 1 || channels >= kLanes);
  const bool has_room = channels >= kLanes || row_result + run.end * channels + kLanes <= owned_end;
  const int64_t roomy_end = has_room ? run.end : run.end - kLanes;
  for (int64_t x = run.first; x < run.end;) {
    const bool several = abreast && x + (kAbreast - 1) * step < roomy_end;
    const int64_t end = x + (several ? kAbreast : 1) * step;
    if (grouped > 0) {
      POOL_SHORT_LOOP
      for (int64_t pixel = x; pixel < end; pixel += step) write_groups(pixel);
    }
    POOL_SHORT_LOOP
    for (int64_t next = grouped; next < channels; next += kLanes) {
      const int64_t channel = smaller(next, last_vector);
      if (!several) {
        write_group(Fixed<1>{}, x, channel);
        continue;
      }
      State states[kAbreast];
      reduce(states, channel, [&](int i) POOL_LAMBDA { return firsts[x + i * step] * channels; });
      unrolled<kAbreast>(
          [&](auto i) POOL_LAMBDA { states[i] = Op::finish(states[i], Op::join(result_tags[x + i * step], row_tag)); });
      POOL_SHORT_LOOP
      for (int64_t copy = 0; copy < copies; ++copy)
        results.put_apart(row_result + (x + copy) * channels + channel, step * channels, states);
    }
    x = end;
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
  const bool near_end = op.channels < kLanes && lines != end_line &&
                        end_line[-1].offset + strip.sources * op.channels + kLanes > source.size;
  // Groups of channels hop between a window's pixels. Where those are wide, the processor's prefetcher loses track.
  const int64_t fresh_columns = op.axes[kWidth].stride;
  const int64_t fresh_lines = op.axes[kDepth].kernel > 1 ? end_line - lines : op.axes[kHeight].stride;
  const bool hops = !Op::kBackward && op.channels * sizeof(Element) >= 1024 && fresh_columns > 1;
  const int64_t ahead = hops ? smaller(fresh_columns, op.sources(kWidth)) * op.channels : 0;
  for (const Run run : strip.runs()) {
    Line<Tag> taps[kMostDirectTaps<Op>];  // from a window's first column
    int64_t fresh[kMostDirectTaps<Op>];   // what no earlier window has read, one window further along
    int64_t count = 0, fresh_count = 0;
    for (const auto* line = lines; line != end_line; ++line) {
      const Tag line_tag = Op::kReadsTaps ? Op::join(line->tag, row_tag) : line->tag;
      POOL_SHORT_LOOP
      for (int64_t tap = 0; tap < strip.counts[run.first]; ++tap)
        taps[count++] = {line->offset + tap * step, Op::join(line_tag, strip.tag(run.first, tap))};
      if (!hops || end_line - line > fresh_lines) continue;
      POOL_SHORT_LOOP
      for (int64_t tap = 1; tap <= smaller<int64_t>(fresh_columns, strip.counts[run.first]); ++tap)
        fresh[fresh_count++] = taps[count - tap].offset + ahead;
    }
    const auto reduce = [&]<int Count>(State(&states)[Count], int64_t first, const auto& apart) POOL_LAMBDA {
      const Source<Op> window = source + first;
      if constexpr (!Op::kBackward && Count > 1) {
        POOL_SHORT_LOOP
        for (int64_t tap = 0; tap < fresh_count; ++tap)
          unrolled<Count>([&](auto i) POOL_LAMBDA { prefetch_group(window.values + fresh[tap] + apart(i), i, 0); });
      }
      fold_or_clear<Op>(states, count, [&](int i, int64_t tap) POOL_LAMBDA {
        return (window + taps[tap].offset).template term<Count == 1>(apart(i), taps[tap].tag);
      });
    };
    write_pixels<kMostAbreast<State>>(op, strip, run, result, row_tag, owned_end, near_end, reduce);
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
