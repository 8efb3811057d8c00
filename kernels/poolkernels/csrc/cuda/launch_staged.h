// Picks a kernel that goes through shared memory, for contiguous windows whose edges would leave the general
// kernels narrow accesses, or declines the call.
#pragma once

#include "cuda/plan.h"

namespace pool {

class StagedPlan {
 public:
  explicit StagedPlan(const PoolCall& call)
      : call_(call), geometry_(call.geometry), rank_(rank(geometry_)), widest_(kWidestAccess / call.type.bytes) {}

  bool launch(Host& host) const {
    if (tuning.general_only || !call_.type.floating || geometry_.channels > 1 || is_small(geometry_)) return false;
    if (!fits_narrow(geometry_) || geometry_.depth.dilation * geometry_.height.dilation * geometry_.width.dilation > 1)
      return false;
    if (is_backward(call_)) return !is_average(call_) && scatter(host);
    return rank_ == 0 ? short_rows(host) : columns(host);
  }

 private:
  static constexpr int64_t kLongestShortRow = 256;  // bytes

  int64_t general_access_bytes() const { return window_run(call_) * call_.type.bytes; }
  int64_t window_rows() const { return geometry_.depth.kernel * geometry_.height.kernel; }

  Items windows(int64_t across) const {
    return {geometry_.planes, geometry_.depth.output, geometry_.height.output, across, 1};
  }

  bool short_rows(Host& host) const {
    const int64_t length = geometry_.width.input;
    if (general_access_bytes() > 4 || length * call_.type.bytes > kLongestShortRow) return false;
    if (dividing(geometry_.planes * length, input_access(call_, widest_)) < widest_) return false;
    // Whole warps of planes, so that every block's stretch starts on 16 bytes.
    const int32_t block_planes = kShortRowsStretch / (length * call_.type.bytes) / kWarp * kWarp;
    const ShortRowsParams params{pool_params<int32_t>(call_, windows(1)), block_planes};
    start(host,
          {"cuda/short_rows.cu", specialised("ShortRows", call_.type.name, reduction_name(call_)),
           ceil_div<int64_t>(geometry_.planes, block_planes), kShortRowsBlock},
          &params);
    return true;
  }

  bool columns(Host& host) const {
    const int64_t width = geometry_.width.input, run = dividing(width, input_access(call_, widest_));
    const bool is_wider = run > window_run(call_) && (run == widest_ || (2 * run == widest_ && window_run(call_) == 1));
    // One thread walks down a column, and one along a window.
    const bool is_tall = geometry_.height.kernel >= 4 && window_rows() <= 256 && geometry_.width.kernel <= 64;
    const Items packs = windows(width / run), outputs = windows(geometry_.width.output);
    const int64_t most = most_columns(larger(call_.type.bytes, 4) * (is_average(call_) ? 1 : 2));
    if (!is_wider || !is_tall || width > most) return false;
    if (packs.count() < tuning.fewest_specialised / 4 || larger(packs.count(), outputs.count()) >= kMostNarrow)
      return false;
    const int64_t block_rows = larger<int64_t>(smaller(most / width, 2 * kBlock / packs.width), 1);
    const ColumnsParams params{pool_params<int32_t>(call_, outputs, run < widest_), grid_of<int32_t>(packs),
                               int32_t(block_rows)};
    start(host,
          {"cuda/columns.cu", specialised("Columns", call_.type.name, reduction_name(call_), rank_),
           ceil_div(packs.count() / packs.width, block_rows)},
          &params);
    return true;
  }

  bool scatter(Host& host) const {
    if (general_access_bytes() > 4 || elements(geometry_) >= kMostNarrow || input_access(call_, widest_) < widest_)
      return false;
    const Axis axes[] = {geometry_.width, geometry_.height, geometry_.depth};
    int32_t overlaps = 0;
    for (int i = 0; i < 3; ++i) {
      if (axes[i].adaptive ? axes[i].output > axes[i].input : axes[i].kernel > 2 * axes[i].stride) return false;
      overlaps |= (axes[i].kernel > axes[i].stride) << i;
    }
    const Items items = windows(geometry_.width.output);
    const Axis& slowest = axes[larger<int64_t>(rank_, 1) - 1];
    const int64_t slice_inputs = geometry_.input_pixels() / slowest.input;
    const int64_t slice_windows = items.count() / geometry_.planes / slowest.output;
    // A window costs what several inputs cost spread.cu. A block also visits those that only graze its stretch.
    const int64_t stretch = kScatterStretch / call_.type.bytes;
    const int64_t visited = (stretch * slowest.output / geometry_.input_pixels() + 2) * slice_windows;
    if (visited * 4 > stretch) return false;
    const ScatterParams params{
        pool_params<int32_t>(call_, items),
        grid_of<int32_t>({1, geometry_.depth.kernel, geometry_.height.kernel, geometry_.width.kernel, 1}),
        int32_t(slice_inputs),
        int32_t(slice_windows),
        int32_t(geometry_.planes * geometry_.input_pixels()),
        overlaps};
    start(host,
          {"cuda/scatter.cu", specialised("Scatter", call_.type.name, larger<int64_t>(rank_, 1)),
           ceil_div<int64_t>(params.elements, stretch)},
          &params);
    return true;
  }

  const PoolCall& call_;
  const Geometry& geometry_;
  int64_t rank_, widest_;
};

}  // namespace pool
