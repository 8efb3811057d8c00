// Picks the kernel for a reduction, from the shape alone.
#pragma once

#include "cpu/separable.h"
#include "cpu/whole_rows.h"
#include "cpu/windows.h"

namespace pool::cpu {

template <class Op>
bool suits_separable(const Op& op) {
  const Axis& width = op.axes[kWidth];
  const int64_t taps = op.most_taps(kWidth), span = window_span(op);
  // Its scratch holds a few windows' width, and its sums have only two levels.
  if (span > (1 << 18) / op.channels) return false;
  if (op.most_lines() > 4096 || (Op::kRounds && taps > (op.channels > 1 ? 16384 : 2048))) return false;
  if (Op::kBackward) return true;
  // It reads every column, also those between the windows.
  const int64_t advance = width.output == 1 ? span : width.adaptive ? width.input / width.output : width.stride;
  if ((advance - 2 * taps) * op.channels > 256) return false;
  // It gains nothing on long windows that barely overlap, unless there are rows to merge first.
  const bool one_row = op.most_lines() == 1;
  const bool long_window = op.channels > 1 ? taps * op.channels >= 512 : width.dilation == 1 && taps >= 64;
  return !(long_window && taps <= 2 * advance && one_row);
}

template <class Op>
bool suits_direct(const Op& op) {
  const int64_t lines = op.most_lines(), taps = op.most_taps(kWidth);
  if (op.channels == 1 || lines * taps > kTermsPerBlock || op.sources(kWidth) > INT32_MAX) return false;
  if (lines * taps <= 9) return true;
  // Loads for each result; a cell that goes through scratch costs about two more.
  const double columns = double(op.sources(kWidth)) / double(op.results(kWidth));
  return lines * taps <= (lines + 1) * columns + taps + (Op::kBackward ? 2 : 0);
}

// Returns false if the results must be redone with positions: see ZeroWatch.
template <class Op>
bool reduce(const Op& op, Host& host) {
  if (pools_whole_rows(op.call.geometry)) {
    if constexpr (Op::kBackward) return fill_whole_rows(op, host), true;
    // An index within one row would lack the row's part.
    else if (op.channels == 1 && op.sources(kWidth) <= kLongestRun && (op.call.kind != Positions::Indices || op.call.geometry.output_pixels() == 1))
      return pool_whole_rows(op, host);
  }
  if (suits_direct(op)) pool_directly(op, host);
  else if (suits_separable(op)) pool_separably(op, host);
  else return pool_window_by_window(op, host);
  return true;
}

}  // namespace pool::cpu
