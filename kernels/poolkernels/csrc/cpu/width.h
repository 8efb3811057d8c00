// The second pass of the separable kernel: reduces rows of cells along the width, and writes the results.
// The ways to do that differ in how a tap gets into the lanes. All may read a margin around each row.
#pragma once

#include "cpu/direct.h"

namespace pool::cpu {

// Rows whose depth and height are already reduced.
template <class Op>
struct Batch {
  Cells<typename Op::State> cells;  // at the first real column of the first row
  int64_t pitch;
  const typename Op::Tag* tags;
  int64_t row, count;
  int64_t end_row;  // of the rows that this thread is yet to write
};

// Rows of this many results fill a group of vectors by themselves; shorter ones are taken several at a time.
inline constexpr int64_t kLongRow = 3 * kAbreast * kLanes;

// Calls reduce(states, cells, column) for groups of up to `Abreast` vectors of results, and writes them. Vector i
// lies at column(i) of the row of cells(i). A row's last vector overlaps the one before it; that of a row shorter
// than a vector spills over the next rows.
template <int Abreast, class Op, class Reduce>
POOL_INLINE void sweep(const Op& op, const Strip<Op>& strip, const Batch<Op>& batch, const Reduce& reduce) {
  const Results<Op::kRounds> results(op.call);
  const int64_t result_pitch = op.results(kWidth), first_result = strip.first_result(batch.row), pitch = batch.pitch;
  const int64_t last_x = larger<int64_t>(strip.columns - kLanes, 0), rows = batch.count;
  const auto *result_tags = strip.result_tags, *row_tags = batch.tags;
  const auto shift = strip.shift;
  const auto cells = batch.cells;
  const auto reduce_group = [&]<int Count, int Down>(Fixed<Count>, Fixed<Down>, int64_t row, int64_t x,
                                                     int64_t room) POOL_LAMBDA {
    const auto column = [&](int i) POOL_LAMBDA { return Down ? x : x + i * kLanes; };
    typename Op::State states[Count];
    reduce(states, [&](int i) POOL_LAMBDA { return cells + (row + i * Down) * pitch; }, column);
    unrolled<Count>([&](auto i) POOL_LAMBDA {
      auto tags = read(result_tags + column(i));
      if constexpr (has_positions<typename Op::State>) tags = Op::join(tags, shift);
      states[i] = Op::finish(states[i], Op::join(tags, row_tags[row + i * Down]));
    });
    if constexpr (Down && Count > 1) results.put_apart(first_result + row * result_pitch + x, result_pitch, states);
    else results.put(first_result + row * result_pitch + x, states, room);
  };
  const auto reduce_rows = [&](auto count, int64_t row, int64_t x, int64_t room) POOL_LAMBDA {
    for (; x < last_x + kLanes; x += kLanes) reduce_group(count, Fixed<1>{}, row, smaller(x, last_x), room);
  };
  const auto room = [&](int64_t row) {
    return strip.owned_end(batch.row + row, batch.end_row) - first_result - row * result_pitch;
  };
  int64_t roomy = rows, row = 0;
  while (roomy > 0 && room(roomy - 1) < kLanes) --roomy;
  if (Abreast > 1 && strip.columns < kLongRow)
    for (; row + Abreast <= roomy; row += Abreast) reduce_rows(Fixed<Abreast>{}, row, 0, kLanes);
  for (; row < rows; ++row) {
    int64_t x = 0;
    for (; x + (Abreast - 1) * kLanes <= last_x && row < roomy; x += Abreast * kLanes)
      reduce_group(Fixed<Abreast>{}, Fixed<0>{}, row, x, kLanes);
    reduce_rows(Fixed<1>{}, row, x, row < roomy ? kLanes : room(row));
  }
}

// A tap is one unaligned load; with stride 2 or 3, that many loads and a shuffle.
// Needs one channel, and cells around each row that hold the identity, which stand for the padding.
template <int Stride, class Op>
[[gnu::noinline]] void slide(const Op& op, const Strip<Op>& strip, const Batch<Op>& batch) {
  const int64_t dilation = op.axes[kWidth].dilation, count = op.axes[kWidth].kernel;
  const int64_t lead = strip.lead;
  const auto* weights = strip.weights;
  const auto tap_step = strip.tap_step;
  sweep<kAbreast>(op, strip, batch, [&](auto& states, const auto& cells, const auto& column) POOL_LAMBDA {
    fold<Op, Op::mix>(states, count, [&](int i, int64_t tap) POOL_LAMBDA {
      const int64_t at = column(i) * Stride + tap * dilation - lead;
      const auto term = cells(i).template get_strided<Stride>(at);
      if constexpr (Op::kBackward) return Op::tagged(term, read(weights + at));
      else return Op::tagged(term, Int(tap) * tap_step);
    });
    const auto sort = [](auto lanes) POOL_LAMBDA { return sort_strided<Stride>(lanes); };
    unrolled<sizeof states / sizeof *states>([&](auto i) POOL_LAMBDA { states[i] = moved(sort, states[i]); });
  });
}

// `slide` for any stride: a tap is one load for each lane. Needs a vector of columns or more, and no positions.
template <class Op>
[[gnu::noinline]] void leap(const Op& op, const Strip<Op>& strip, const Batch<Op>& batch) {
  const Axis width = op.axes[kWidth];
  const int64_t lead = strip.lead;
  sweep<1>(op, strip, batch, [&](auto& states, const auto& cells, const auto& column) POOL_LAMBDA {
    const Lane* first = cells(0).values + column(0) * width.stride - lead;
    fold_few<Op::mix>(states, 0, width.kernel, [&](int, int64_t tap) POOL_LAMBDA {
      return read_every(first + tap * width.dilation, width.stride);
    });
  });
}

// A tap is one permutation, where a vector of results draws on no more than a vector of sources.
// That holds in the backward pass of any pool that shrinks its input. Needs one channel.
template <class Op>
[[gnu::noinline]] void spread(const Op& op, const Strip<Op>& strip, const Batch<Op>& batch) {
  const int64_t count = strip.most_count;
  const Int *firsts = strip.firsts, *counts = strip.counts;
  const auto* weights = strip.weights;
  sweep<kAbreast>(op, strip, batch, [&](auto& states, const auto& cells, const auto& column) POOL_LAMBDA {
    fold<Op, Op::mix>(states, count, [&](int i, int64_t tap) POOL_LAMBDA {
      const Int first = firsts[column(i)];
      const Ints picks = read(firsts + column(i)) - first, real = read(counts + column(i));
      const Vec term = Op::tagged(cells(i).get(first + tap), read(weights + first + tap));
      return Vec(Ints(permute(term, picks)) & (Int(tap) < real));
    });
  });
}

// Loads 128 bits of each window and transposes them, which gives several taps at once.
// Takes any stride, and adaptive windows. Needs one channel.
template <class Op>
[[gnu::noinline]] void pick(const Op& op, const Strip<Op>& strip, const Batch<Op>& batch) {
  using State = typename Op::State;
  if constexpr (Op::kBackward) {
    for (int64_t row = 0; row < batch.count; ++row) {
      const auto cells = batch.cells + row * batch.pitch;
      for (int64_t at = 0; at < strip.sources; at += kLanes)
        cells.set(at, Op::tagged(cells.get(at), read(strip.weights + at)));
    }
  }
  const int64_t dilation = op.axes[kWidth].dilation, least = strip.least_count, most = strip.most_count;
  const int64_t taps_per_load = ceil_div<int64_t>(kBlockLanes, dilation);
  const Int *firsts = strip.firsts, *counts = strip.counts, *skips = strip.skips;
  const Int tap_step = Int(strip.tap_step);
  const auto load_taps = [&](Cells<State> cells, int64_t x, int64_t first_tap) POOL_LAMBDA {
    State taps[kBlockLanes];
    unrolled<kBlockLanes>([&](auto i) POOL_LAMBDA {
      const auto window = [&](int block) POOL_LAMBDA { return firsts[x + block * kBlockLanes + i]; };
      taps[i] = (cells + first_tap * dilation).get_blocks(window);
    });
    transpose(taps);
    int64_t tap = first_tap, next = 0;
    State state;
    unrolled<kBlockLanes>([&](auto i) POOL_LAMBDA {
      if (i > 0 && (i != next || tap == most)) return;
      State term = taps[i];
      if constexpr (has_positions<State>) term = Op::tagged(term, Int(tap) * tap_step);
      if (tap >= least) term = select(Int(tap) < read(counts + x), term, Op::identity());
      state = i == 0 ? term : Op::mix(state, term);
      ++tap, next += dilation;
    });
    return state;
  };
  sweep<has_positions<State> ? 1 : 2>(
      op, strip, batch, [&]<int Count>(State(&states)[Count], const auto& cells, const auto& column) POOL_LAMBDA {
        unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Op::identity(); });
        for (int64_t tap = 0; tap < most; tap += taps_per_load) {
          unrolled<Count>([&](auto i) POOL_LAMBDA {
            const State some = load_taps(cells(i), column(i), tap);
            states[i] = has_positions<State> && tap == 0 ? some : Op::mix(states[i], some);
          });
        }
        if constexpr (has_positions<State>) states[0] = Op::tagged(states[0], read(skips + column(0)) * tap_step);
      });
}

// Lanes are the channels of one pixel, as in the direct kernel. Takes any window.
template <class Op>
[[gnu::noinline]] void across_channels(const Op& op, const Strip<Op>& strip, const Batch<Op>& batch) {
  const int64_t step = op.axes[kWidth].dilation * op.channels;
  for (int64_t row = 0; row < batch.count; ++row) {
    const auto cells = batch.cells + row * batch.pitch;
    const int64_t result = strip.first_result(batch.row + row),
                  owned_end = strip.owned_end(batch.row + row, batch.end_row);
    for (const Run run : strip.runs()) {
      const int64_t count = strip.counts[run.first];
      const auto reduce = [&](auto& states, int64_t first, const auto& apart) POOL_LAMBDA {
        fold<Op, Op::mix>(states, count, [&](int i, int64_t tap) POOL_LAMBDA {
          return Op::tagged((cells + (first + tap * step)).get(apart(i)), strip.tag(run.first, tap));
        });
      };
      write_pixels<kAbreast>(op, strip, run, result, Op::join(batch.tags[row], strip.shift), owned_end, false, reduce);
    }
  }
}

}  // namespace pool::cpu
