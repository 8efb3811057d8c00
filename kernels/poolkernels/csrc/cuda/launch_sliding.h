// Chooses a sliding kernel and its variant, or declines the call.
//
// A layer has two such kernels for each pass. One holds only the best tile, which takes whole 16-byte packs. The
// other holds the tiles for all other sizes.
#pragma once

#include "cuda/sliding_tile.h"

namespace pool {

class SlidingPlan {
 public:
  explicit SlidingPlan(const PoolCall& call) : call_(call), backward_(is_backward(call)) {}

  // False if the general kernels must take the call, or would be faster.
  bool choose() {
    Geometry& geometry = call_.geometry;
    if (tuning.general_only || !call_.type.floating || is_small(geometry) || !fits_narrow(geometry)) return false;
    // An adaptive layer's windows change with its input, and each would be a build.
    if (call_.sizing == Sizing::Adaptive && !tuning.exact) return false;
    for (const Axis& axis : {geometry.depth, geometry.height, geometry.width}) {
      if (axis.adaptive || axis.kernel * axis.dilation > kLongestWindow || axis.stride > kLongestStride) return false;
    }
    if (geometry.window_taps() > kMostByteTaps || geometry.output_pixels() == 1) return false;

    // A tile of several rows keeps more loads in flight, so a 1d op takes its planes as rows.
    rows_are_planes_ = geometry.height.input * geometry.depth.input == 1 && geometry.height.is_identity() &&
                       geometry.depth.is_identity() &&
                       larger(geometry.width.input, geometry.width.output) * geometry.channels < kMostNarrow / 16;
    if (rows_are_planes_) {
      geometry.height.input = geometry.height.output = geometry.planes;
      geometry.planes = 1;
    }
    // Lanes read long windows that do not overlap faster when they share them.
    if (!backward_ && geometry.channels == 1 && geometry.width.stride > 8 && geometry.window_taps() > 64) return false;
    choose_tile();
    return tiles_.chosen().fits() && tiles_.chosen().items().count() < kMostNarrow;
  }

  void launch(Host& host) const {
    const Geometry& geometry = call_.geometry;
    const auto slide = [](const Axis& axis) {
      return specialised("Slide", axis.kernel, axis.stride, axis.padding, axis.dilation);
    };
    const SlidingTile& tile = tiles_.chosen();
    const double divisor = tuned(uniform_divisor(), 1);
    const SlidingParams params{pool_params<int32_t>(call_, tile.items(), tiles_.number), int32_t(tile.block_items()),
                               divisor, 1 / divisor, rows_are_planes_};
    start(host,
          {backward_ ? "cuda/sliding_backward.cu" : "cuda/sliding_forward.cu",
           specialised(backward_ ? "SlidingBackward" : "SlidingForward", call_.type.name, reduction_name(call_),
                       call_.kind, slide(geometry.depth), slide(geometry.height), slide(geometry.width), tile.threads(),
                       tiles_.names()),
           ceil_div(tile.items().count(), tile.block_items()), int(tile.threads())},
          &params);
  }

 private:
  static constexpr int64_t kLongestWindow = 64, kLongestStride = 16;

  void choose_tile() {
    const auto suits = [&](const SlidingTile& tile) { return tile.suits_call(uniform_divisor() != 0); };
    const int64_t widest = call_.geometry.channels > 1 ? 1 : widest_access(call_.type);
    const SlidingTile best(call_, rows_are_planes_, widest, may_have_uniform_divisor());
    if (suits(best)) tiles_.add(best);
    else list_other_tiles(best, widest);
    tiles_.choose(suits);
    if (tuning.bands || tuning.shifts) {
      tiles_.keep_only_chosen();
      tiles_.all[0].try_bands_and_shifts();
    }
  }

  // The last one takes any row. The others come along while one kernel's limits hold them all.
  void list_other_tiles(const SlidingTile& best, int64_t widest) {
    // With ceil_mode, the last window overhangs at some sizes.
    const bool is_uniform = may_have_uniform_divisor() && (call_.divisor.fixed != 0 || call_.sizing != Sizing::Ceil);
    const SlidingTile last(call_, rows_are_planes_, 1, is_uniform);
    int64_t steps = last.unrolled_steps(), staged = last.staged_bytes();
    for (int64_t run = widest; run > 1; run /= 2) {
      const SlidingTile tile(call_, rows_are_planes_, run, is_uniform);
      if (tile == best || !tile.fits()) continue;
      steps += tile.unrolled_steps(), staged += tile.staged_bytes();
      if (steps <= SlidingTile::kMostUnrolled && staged <= SlidingTile::kMostStaged) tiles_.add(tile);
    }
    tiles_.add(last);
  }

  bool may_have_uniform_divisor() const {
    const Geometry& geometry = call_.geometry;
    const bool is_padded = geometry.depth.padding + geometry.height.padding + geometry.width.padding > 0;
    return is_average(call_) && (call_.divisor.fixed != 0 || call_.divisor.include_padding || !is_padded);
  }

  // The divisor that all windows share, or 0. Only an axis's first and last window can count the fewest taps.
  int64_t uniform_divisor() const {
    const Geometry& geometry = call_.geometry;
    if (!is_average(call_)) return 0;
    if (call_.divisor.fixed != 0) return call_.divisor.fixed;
    for (const Axis& axis : {geometry.depth, geometry.height, geometry.width}) {
      for (const int64_t window : {int64_t{0}, axis.output - 1}) {
        if (axis.counted(window, call_.divisor.include_padding) != axis.kernel) return 0;
      }
    }
    return geometry.window_taps();
  }

  PoolCall call_;
  bool backward_, rows_are_planes_ = false;
  Variants<SlidingTile> tiles_;
};

}  // namespace pool
