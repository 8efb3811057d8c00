// Which source lines lie under each result row: the depth and height of a call, as one table.
// Rows are counted through all planes and depths. Planes repeat the table, so it is mostly built once.
#pragma once

#include "cpu/fold.h"
#include "cpu/strip.h"

namespace pool::cpu {

// Consecutive result rows.
template <class Op, class Tag = typename Op::Tag>
struct Rows {
  int64_t first, count;
  int64_t base;            // where the offsets of `lines` count from
  const Line<Tag>* lines;  // row r has those from starts[r] up to starts[r + 1], in scan order
  const int32_t* starts;
  const Tag* tags;  // each row's part of its results' tags
};

template <class Op>
class RowTable {
  using Tag = typename Op::Tag;

 public:
  static constexpr int64_t kMostLines = 1 << 13;

  // Needs op.most_lines() <= kMostLines.
  explicit RowTable(const Op& op)
      : op_(op),
        plane_rows_(op.results(kDepth) * op.results(kHeight)),
        // Small planes go several to a table, so that a batch of rows need not stop at the end of each.
        planes_(
            smaller(larger<int64_t>(smaller<int64_t>(128, kMostLines / op.most_lines()) / plane_rows_, 1), op.planes)),
        capacity_(smaller(planes_ * plane_rows_, kMostLines / op.most_lines())),
        lines_(capacity_ * op.most_lines()),
        starts_(capacity_ + 1),
        equal_rows_(Op::kRepeats ? capacity_ : 0),
        tags_(capacity_) {}

  // Gets the rows [row, end_row) of a strip written, in order, by calling body(rows) with at most `most` at a time.
  void for_each_batch(const Strip<Op>& strip, int64_t row, int64_t end_row, int64_t most, const auto& body) {
    const int64_t period = planes_ * plane_rows_, length = strip.columns * op_.channels;
    const int64_t period_sources =
        planes_ * op_.sources(kDepth) * op_.sources(kHeight) * op_.sources(kWidth) * op_.channels;
    int64_t within = row % period, base = row / period * period_sources;
    while (row < end_row) {
      if (within < begin_ || within >= end_) tabulate(within / capacity_ * capacity_, period);
      const int64_t at = within - begin_, left = smaller(end_ - within, end_row - row);
      // A copy is cheaper than a reduction, unless it breaks up a batch of short rows.
      const auto is_copied = [&](int64_t row) {
        return Op::kRepeats && !strip.streams && (equal_rows_[row] - 1) * length >= (most > 1 ? kWorthCopying : 1);
      };
      int64_t count = Op::kRepeats ? 1 : smaller(most, left);
      while (count < smaller(most, left) && !is_copied(at + count - 1)) ++count;
      const int64_t last = count - 1;
      const int64_t done = is_copied(at + last) ? smaller(last + equal_rows_[at + last], left) : count;
      body(Rows<Op>{row, count, base, lines_.data(), &starts_[at], &tags_[at]});
      Element* const results = static_cast<Element*>(op_.call.result);
      const Element* const original = results + strip.first_result(row + last);
      for (int64_t copy = count; copy < done; ++copy)
        __builtin_memcpy(results + strip.first_result(row + copy), original, length * sizeof(Element));
      row += done;
      if ((within += done) == period) within = 0, base += period_sources;
    }
  }

 private:
  static constexpr int64_t kWorthCopying = 256;

  // Whether a row has the lines of the one before.
  bool repeats(int64_t row) const {
    const int32_t count = starts_[row + 1] - starts_[row];
    if (count != starts_[row] - starts_[row - 1]) return false;
    for (int32_t line = starts_[row]; line < starts_[row + 1]; ++line)
      if (lines_[line].offset != lines_[line - count].offset) return false;
    return true;
  }

  [[gnu::noinline]] void tabulate(int64_t begin, int64_t period) {
    const Op op = op_;
    begin_ = begin, end_ = smaller(begin + capacity_, period);
    int64_t plane = begin / plane_rows_, z = begin % plane_rows_ / op.results(kHeight), y = begin % op.results(kHeight);
    auto depth = reach(op, kDepth, z);
    int32_t count = starts_[0] = 0;
    for (int64_t row = 0; row < end_ - begin; ++row) {
      const auto height = reach(op, kHeight, y);
      for (int64_t i = 0; i < depth.count; ++i)
        for (int64_t j = 0; j < height.count; ++j) lines_[count++] = line_at(op, plane, depth, i, height, j);
      starts_[row + 1] = count;
      tags_[row] = Op::join(depth.tag, height.tag);
      if (++y < op.results(kHeight)) continue;
      y = 0;
      if (++z == op.results(kDepth)) z = 0, ++plane;
      depth = reach(op, kDepth, z);
    }
    if constexpr (Op::kRepeats) {
      for (int64_t rows = end_ - begin, row = rows - 1; row >= 0; --row)
        equal_rows_[row] = row + 1 < rows && repeats(row + 1) ? equal_rows_[row + 1] + 1 : 1;
    }
  }

  const Op& op_;
  const int64_t plane_rows_, planes_, capacity_;
  int64_t begin_ = 0, end_ = 0;
  Buffer<Line<Tag>> lines_;
  Buffer<int32_t> starts_;
  Buffer<int32_t> equal_rows_;  // how many from each on have the same lines
  Buffer<Tag> tags_;
};

}  // namespace pool::cpu
