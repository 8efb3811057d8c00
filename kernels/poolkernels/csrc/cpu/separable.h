// The main kernel. For a batch of result rows, pass one merges the source lines under each into one row of cells,
// and pass two (width.h) reduces those along the width. So a k x k window costs 2k loads, not k * k.
// Pass one is the same for every layout, reads the tensor in plain streams, and leaves the shuffling pass two
// fewer rows, padded and in the cache. Needs a real tap in every window of a forward pass.
#pragma once

#include <optional>

#include "cpu/width.h"

namespace pool::cpu {

enum class WidthPass { Slide, Leap, Spread, Pick, AcrossChannels };

inline constexpr int64_t kCellsPerBatch = 2048;

// Idle lanes read on into the next row, and this far past the last.
inline constexpr int64_t kSlack = 4 * kLanes;

// How a call is cut into strips of columns and batches of rows.
struct Tiling {
  WidthPass pass;
  int64_t columns, rows;  // the most in a strip, and in a batch
  int64_t margin, pitch;  // in cells
};

template <class Op>
WidthPass choose_width_pass(const Op& op) {
  const Axis& width = op.axes[kWidth];
  if (op.channels > 1) return WidthPass::AcrossChannels;
  // Sliding visits the padding too.
  const bool slides = !width.adaptive && width.kernel <= 3 * op.sources(kWidth);
  if (slides && width.stride <= (Op::kBackward ? 1 : 3)) return WidthPass::Slide;
  // Picking gains where one load holds several taps, or where padding would force a copy of a sparsely read row.
  const bool lone_taps = width.kernel <= 2 || width.dilation >= kBlockLanes - 1;
  if (slides && !Op::kBackward && lone_taps && (width.padding == 0 || width.stride <= kLanes)) return WidthPass::Leap;
  return Op::kBackward && width.output <= width.input ? WidthPass::Spread : WidthPass::Pick;
}

template <class Op>
Tiling choose_tiling(const Op& op) {
  const WidthPass pass = choose_width_pass(op);
  const int64_t span = window_span(op);
  // Neighbouring strips redo the columns that they share, so a strip is several windows wide.
  // With few rows it is narrow, which keeps the tables cheap: all strips but the first and last share theirs.
  const int64_t cells = op.channels > 1 ? kCellsPerStrip : smaller(512 + 48 * op.result_rows(), kCellsPerStrip);
  const int64_t room = larger(cells / op.channels, 4 * (span - 1) + 1);
  const int64_t columns = strip_columns(op, room, op.channels == 1 ? kLanes : 1);
  // One row's right margin is the next row's left one.
  const int64_t overhang = pass == WidthPass::Slide && Op::kBackward ? op.axes[kWidth].kernel : span + 2;
  const int64_t margin = op.channels == 1 ? whole_vectors(overhang) : kLanes;
  const int64_t pitch = whole_vectors(sources_under(op, columns) * op.channels) + margin;
  const int64_t abreast = op.channels == 1 && columns < kLongRow ? kAbreast : 1;
  const int64_t rows = larger<int64_t>(kCellsPerBatch / pitch / abreast, 1) * abreast;
  return {pass, columns, smaller(rows, op.result_rows()), margin, pitch};
}

// Pass one for any row.
template <class Op, class Tag>
[[gnu::noinline]] void merge_any_row(Source<Op> source, const Line<Tag>* lines, int64_t count, int64_t length,
                                     Cells<typename Op::State> cells, ZeroWatch<Op>* watch) {
  if (count == 0) cells.fill(length, Op::identity());
  fold_lines(source, count, [&](int64_t i) POOL_LAMBDA { return lines[i]; }, length, cells, true);
  for (int64_t at = 0; at < length; at += kLanes) watch->see(cells.get(at));
  cells.set(length, Op::identity());
}

// Pass one for the usual rows. It is lean, as a row may be only one vector: `Vectors` is their number, or 0 for many.
// Stops at a row that has no lines, or many, or lies at the end of the tensor. Returns how many rows it did.
template <int Vectors, class Op, class Tag>
[[gnu::noinline]] int64_t merge_usual_rows(const Source<Op> source, const Line<Tag>* lines, const int32_t* starts,
                                           int64_t rows, int64_t length, Cells<typename Op::State> cells, int64_t pitch,
                                           int64_t prefetch_bytes, ZeroWatch<Op>* watched) {
  const int64_t last_offset = source.size - whole_vectors(length);
  auto watch = *watched;
  int64_t row = 0;
  for (; row < rows; ++row, cells = cells + pitch) {
    const int64_t begin = starts[row], end = starts[row + 1];
    if (uint64_t(end - begin - 1) >= kLinesPerPass || lines[end - 1].offset > last_offset) break;
    const auto merge_at = [&]<int Count>(Fixed<Count>, int64_t at) POOL_LAMBDA {
      typename Op::State states[Count];
      fold_few<Op::merge>(states, begin, end, [&, from = source + at](int i, int64_t line) POOL_LAMBDA {
        const int64_t offset = lines[line].offset + i * kLanes;
        if (Count > 2) prefetch_group(from.values + offset, i, prefetch_bytes);
        return from.term(offset, lines[line].tag);
      });
      unrolled<Count>([&](auto i) POOL_LAMBDA { watch.see(states[i]), cells.set(at + i * kLanes, states[i]); });
    };
    if constexpr (Vectors > 0) merge_at(Fixed<Vectors>{}, 0);
    else for_each_group<kAbreast>(whole_vectors(length), merge_at);
    cells.set(length, Op::identity());
  }
  *watched = watch;
  return row;
}

// One thread's share of a call.
template <class Op>
class SeparableWorker {
 public:
  SeparableWorker(const Op& op, const Tiling& tiling)
      : op_(op),
        tiling_(tiling),
        cell_count_(tiling.margin + tiling.rows * tiling.pitch + kSlack),
        buffer_(cell_count_),
        strip_(op, tiling.columns, tiling.margin + kLanes),
        table_(op) {}

  // Where the order of a -0.0 and a 0.0 may have been lost, calls redo(first row, end row) instead of pass two.
  [[gnu::noinline]] void run(int64_t begin, int64_t row, int64_t end_row, const auto& redo) {
    if (strip_.move_to(begin) && op_.channels == 1) buffer_.cells().fill(cell_count_, Op::identity());
    const bool order_matters = Op::kMixesZeros && op_.most_lines() > 1 && op_.most_taps(kWidth) > 1;
    table_.for_each_batch(strip_, row, end_row, tiling_.rows, [&](const Rows<Op>& rows) {
      Batch<Op> batch{buffer_.cells() + tiling_.margin, tiling_.pitch, rows.tags, rows.first, rows.count, end_row};
      if (borrow_source(batch)) return reduce_width(batch);
      const ZeroWatch<Op> watch = merge_lines(rows, batch.cells);
      if (order_matters && watch.saw_negative_zero()) redo(rows.first, rows.first + rows.count);
      else reduce_width(batch);
    });
  }

 private:
  // With no lines to merge, nothing to convert and no padding to add, pass two can read the tensor itself.
  bool borrow_source(Batch<Op>& batch) const {
    if constexpr (is_same<Element, Lane> && !has_positions<typename Op::State> && !Op::kBackward) {
      const Axis& width = op_.axes[kWidth];
      const int64_t first = batch.row * width.input + strip_.first_source;
      const bool padded = strip_.least_count < width.kernel && tiling_.pass != WidthPass::Pick;
      if (op_.channels > 1 || !op_.axes[kDepth].is_identity() || !op_.axes[kHeight].is_identity() || padded)
        return false;
      if (first + (batch.count - 1) * width.input + tiling_.pitch + kSlack > op_.source_size) return false;
      batch.cells = {const_cast<Lane*>(Source(op_).values) + first, nullptr}, batch.pitch = width.input;
      return true;
    }
    return false;
  }

  ZeroWatch<Op> merge_lines(const Rows<Op>& rows, Cells<typename Op::State> cells) const {
    const Source<Op> source = Source<Op>(op_) + (rows.base + strip_.first_source * op_.channels);
    const int64_t length = strip_.sources * op_.channels, pitch = tiling_.pitch;
    // Pass two leaves the memory idle, so pass one asks ahead. Lines with channels are too long for that to pay.
    const int64_t prefetch_bytes = op_.channels == 1 ? kPrefetchBytes : 0;
    auto merge_usual = merge_usual_rows<0, Op, typename Op::Tag>;
    unrolled<kMostAbreast<typename Op::State> - 1>([&](auto i) POOL_LAMBDA {
      if (whole_vectors(length) == (i + 1) * kLanes) merge_usual = merge_usual_rows<i + 1, Op, typename Op::Tag>;
    });
    ZeroWatch<Op> watch;
    for (int64_t row = 0; row < rows.count && length > 0; ++row) {
      row += merge_usual(source, rows.lines, rows.starts + row, rows.count - row, length, cells + row * pitch, pitch,
                         prefetch_bytes, &watch);
      if (row == rows.count) break;
      const int32_t first = rows.starts[row];
      merge_any_row(source, rows.lines + first, rows.starts[row + 1] - first, length, cells + row * pitch, &watch);
    }
    return watch;
  }

  void reduce_width(const Batch<Op>& batch) const {
    const int64_t stride = op_.axes[kWidth].stride;
    if constexpr (!Op::kBackward && !has_positions<typename Op::State>) {
      if (tiling_.pass == WidthPass::Leap && strip_.columns >= kLanes) return leap(op_, strip_, batch);
    }
    if (tiling_.pass == WidthPass::AcrossChannels) across_channels(op_, strip_, batch);
    else if (tiling_.pass == WidthPass::Pick || tiling_.pass == WidthPass::Leap) pick(op_, strip_, batch);
    else if (tiling_.pass == WidthPass::Slide && stride == 1) slide<1>(op_, strip_, batch);
    else if constexpr (Op::kBackward) spread(op_, strip_, batch);
    else if (stride == 2) slide<2>(op_, strip_, batch);
    else slide<3>(op_, strip_, batch);
  }

  const Op& op_;
  const Tiling tiling_;
  const int64_t cell_count_;
  CellBuffer<typename Op::State> buffer_;
  Strip<Op> strip_;
  RowTable<Op> table_;
};

inline constexpr auto kNoRedo = [](int64_t, int64_t) {};

// Whole rows of a large gradient are put together in the cache, and then streamed out.
template <class Op>
void stream_separably(const Op& op, const Tiling& tiling, const auto& each) {
  const int64_t length = tiling.columns * op.channels, most = larger<int64_t>(kCellsPerStrip / length, 1);
  const Buffer<Element> staged(most * length);
  PoolCall call = op.call;
  const Op staging(call);
  SeparableWorker<Op> worker(staging, tiling);
  each([&](int64_t, int64_t row, int64_t end_row) {
    for (; row < end_row; row += most) {
      const int64_t count = smaller(most, end_row - row);
      call.result = staged.data() - row * length;
      worker.run(0, row, row + count, kNoRedo);
      stream(static_cast<Element*>(op.call.result) + row * length, staged.data(), count * length);
    }
  });
}

template <class Op>
void pool_separably(const Op& op, Host& host) {
  const Tiling tiling = choose_tiling(op);
  const int64_t cost = tiling.pitch * op.most_lines() + tiling.columns * op.channels * op.most_taps(kWidth);
  for_each_strip(op, host, tiling.columns, cost, [&](const auto& each) {
    if constexpr (Op::kBackward) {
      const bool whole_rows = op.channels == 1 && tiling.columns == op.results(kWidth);
      if (whole_rows && is_worth_streaming(op.result_size(), op.source_size)) return stream_separably(op, tiling, each);
    }
    SeparableWorker<Op> worker(op, tiling);
    if constexpr (Op::kMixesZeros) {
      const ArgMax exact_op(op.call);
      std::optional<SeparableWorker<ArgMax>> exact;
      each([&](int64_t begin, int64_t row, int64_t end_row) {
        worker.run(begin, row, end_row, [&](int64_t first, int64_t end) {
          if (!exact) exact.emplace(exact_op, tiling);
          exact->run(begin, first, end, kNoRedo);
        });
      });
    } else {
      each([&](int64_t begin, int64_t row, int64_t end_row) { worker.run(begin, row, end_row, kNoRedo); });
    }
  });
}

}  // namespace pool::cpu
