// Picks the kernel for a reduction, from the shape alone.
#pragma once

#include "cpu/separable.h"
#include "cpu/small_planes.h"
#include "cpu/whole_rows.h"
#include "cpu/windows.h"

namespace pool::cpu {

// The most cells under one window that a strip's tables and scratch are sized for.
inline constexpr int64_t kWidestWindow = 1 << 18;

template <class Op>
bool suits_whole_rows(const Op& op) {
  const Geometry& g = op.call.geometry;
  if (!g.depth.is_identity() || !g.height.is_identity() || !g.width.is_global()) return false;
  // An index within one row would lack the row's own part.
  const bool one_row_a_plane = op.call.kind != Positions::Indices || g.output_pixels() == 1;
  return Op::kBackward || (g.channels == 1 && g.width.input <= kLongestRun && one_row_a_plane);
}

template <class Op>
bool suits_direct(const Op& op) {
  const int64_t lines = op.most_lines(), taps = op.most_taps(kWidth);
  if (op.channels == 1 || lines * taps > kMostDirectTaps<Op> || window_span(op) > kWidestWindow) return false;
  // It reads a large window's pixels a group of channels at a time, which the prefetcher cannot follow.
  if (lines * taps > kTermsPerBlock && op.channels > 16 * kLanes) return false;
  // In a backward pass, pixels smaller than a vector cannot share their lists of taps.
  if (Op::kBackward && op.channels < kLanes && lines > 1) return false;
  // Loads for each result, against those of the separable kernel and its trip through scratch.
  const double columns = double(op.sources(kWidth)) / double(op.results(kWidth));
  return lines * taps <= 9 || lines * taps <= (lines + 0.5) * columns + taps + (Op::kBackward ? 2 : 0);
}

template <class Op>
bool suits_separable(const Op& op) {
  const Axis& width = op.axes[kWidth];
  const int64_t taps = op.most_taps(kWidth), span = window_span(op);
  if (span > kWidestWindow / op.channels) return false;
  // Its sums have only two levels.
  if (op.most_lines() > 4096 || (Op::kRounds && taps > (op.channels > 1 ? 16384 : 2048))) return false;
  if (Op::kBackward) return true;
  // It reads every column, also those between the windows.
  const int64_t advance = width.output == 1 ? span : width.adaptive ? width.input / width.output : width.stride;
  if ((advance - 2 * taps) * op.channels > 256) return false;
  // With no lines to merge, it gains nothing on long windows unless they overlap a lot.
  if (op.most_lines() > 1) return true;
  if (op.channels > 1) return taps * op.channels < 512 || taps > 2 * advance;
  return width.dilation > 1 || advance <= 3 || taps < (taps > 2 * advance ? 256 : 64);
}

template <class Op>
bool suits_small_planes(const Op& op) {
  if (op.channels == 1 || op.planes < 2 * kAbreast) return false;
  const int64_t lines = op.most_lines(), taps = op.most_taps(kWidth);
  if (double(op.result_pixels()) * double(lines) * double(taps) > kMostTabledTaps) return false;
  // Its sums have only two levels, and a long sum over narrow pixels fills its vectors elsewhere.
  if (Op::kRounds && lines * taps > (2 * op.channels <= kLanes ? 128 : 4096)) return false;
  // It reads a window a vector of channels at a time, which wastes the cache on many wide pixels.
  if (op.channels >= 8 * kLanes && lines * taps > 9) return false;
  // Roughly the loads for one row of results, or their worth in cycles.
  const double columns = op.results(kWidth), vectors = ceil_div(op.channels, kLanes);
  const double window =
      Op::kBackward ? double(op.call.geometry.window_taps()) * op.source_size / op.result_size() : double(lines * taps);
  const double tabled = columns * (vectors * (window + 3) + 2 + (10 * window + 60) / op.planes);
  const double direct = columns * (vectors * (window + 1) + (op.channels < kAbreast * kLanes ? window + 8 : 8));
  const double separable =
      (lines + 0.5) * op.sources(kWidth) * op.channels / kLanes + columns * (vectors * (taps + 1) + 8);
  return tabled < 200 + smaller(direct, separable);
}

// Returns false if the results must be redone with positions: see ZeroWatch.
template <class Op>
bool reduce(const Op& op, Host& host) {
  if (suits_whole_rows(op)) {
    if constexpr (Op::kBackward) fill_whole_rows(op, host);
    else return pool_whole_rows(op, host);
  } else if (suits_small_planes(op)) {
    pool_small_planes(op, host);
  } else if (suits_direct(op)) {
    pool_directly(op, host);
  } else if (suits_separable(op)) {
    pool_separably(op, host);
  } else {
    return pool_window_by_window(op, host);
  }
  return true;
}

}  // namespace pool::cpu
