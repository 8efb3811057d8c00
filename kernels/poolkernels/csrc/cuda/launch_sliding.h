// Chooses the tile of the sliding kernels, or declines the call.
#pragma once

#include <numeric>

#include "cuda/plan.h"

namespace pool {

class SlidingPlan {
 public:
  explicit SlidingPlan(const PoolCall& call) : call_(call), backward_(is_backward(call)) {}

  // False if the general kernels must take the call, or would be faster.
  bool choose() {
    Geometry& geometry = call_.geometry;
    if (tuning.general_only || !call_.type.floating || is_small(geometry) || !fits_narrow(geometry)) return false;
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
    if (!backward_ && !channels_last() && geometry.width.stride > 8 && geometry.window_taps() > 64) return false;
    choose_tile();
    while (!fits() && shrink()) {
    }
    choose_bands();
    return fits() && items().count() < kMostNarrow;
  }

  void launch(Host& host) const {
    const Geometry& geometry = call_.geometry;
    const auto slide = [](const Axis& axis, int64_t windows) {
      return specialised("Slide", axis.kernel, axis.stride, axis.padding, axis.dilation, windows);
    };
    const int64_t input_pixels = channels_last() ? 1 : dividing(width_ * geometry.width.stride, input_run());
    const int64_t output_pixels =
        channels_last()
            ? 1
            : dividing(geometry.width.output, dividing(width_, output_access(call_, widest_access(call_.type))));
    const std::string access =
        specialised("Access", channels_last(), channels_, backward_ ? output_pixels : input_pixels,
                    backward_ ? input_pixels : output_pixels, shifts_words(backward_ ? output_pixels : input_pixels),
                    band_items_ != 0);
    const int64_t block_items = tuned(band_items_, threads_);
    const int64_t divisor = uniform_divisor();
    const SlidingParams params{pool_params<int32_t>(call_, items()), int32_t(block_items), 1.0 / tuned(divisor, 1),
                               rows_are_planes_};
    start(host,
          {backward_ ? "cuda/sliding_backward.cu" : "cuda/sliding_forward.cu",
           specialised(backward_ ? "SlidingBackward" : "SlidingForward", call_.type.name, reduction_name(call_),
                       call_.kind, divisor != 0, slide(geometry.depth, depth_), slide(geometry.height, height_),
                       slide(geometry.width, width_), access, threads_),
           ceil_div(items().count(), block_items), int(threads_)},
          &params);
  }

 private:
  // These bound compile time, registers and shared memory.
  static constexpr int64_t kLongestWindow = 64, kLongestStride = 16, kMostUnrolled = 6000, kMostStaged = 48 << 10;

  static constexpr int64_t kMostSums = 128, kMostShares = 1024, kMostReaching = 320;
  static constexpr int64_t kSector = 32;  // bytes

  static int64_t span(const Axis& axis, int64_t windows) {
    return (windows - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  }

  bool channels_last() const { return call_.geometry.channels > 1; }

  // The pixels of a contiguous input row that one access moves.
  int64_t input_run() const {
    return dividing(call_.geometry.width.input, input_access(call_, widest_access(call_.type)));
  }

  // Whether sources of single bytes or halves should be loaded by whole words, none of which may lie outside them.
  bool shifts_words(int64_t pixels) const {
    const Geometry& geometry = call_.geometry;
    const int64_t count = geometry.planes * (backward_ ? geometry.output_pixels() : geometry.input_pixels());
    const bool reads_taps = backward_ && call_.kind == Positions::Taps;
    const int64_t per_word = reads_taps ? 4 : 4 / call_.type.bytes;
    return !channels_last() && tuning.shifts && pixels < per_word && count % per_word == 0 &&
           aligned(call_.source, 1, 4) == 4 && (!reads_taps || aligned(call_.positions, 1, 4) == 4);
  }

  void choose_tile() {
    const Geometry& geometry = call_.geometry;
    const auto overlap = [](const Axis& axis) { return (axis.kernel - 1) * axis.dilation + 1 - axis.stride; };
    const int64_t stride = geometry.width.stride, rows = geometry.height.stride * geometry.depth.stride;
    int64_t narrowest = 1, multiple = 1, height = ceil_div<int64_t>(4, rows);
    if (channels_last()) {
      channels_ = channel_access(call_, widest_access(call_.type));
      multiple = overlap(geometry.width) <= stride - 1 ? 1 : 2;
      if (rows_are_planes_ && multiple > 1) multiple = 4, height = 2;
    } else {
      narrowest = input_run() / std::gcd(input_run(), stride);
      while (narrowest * multiple * stride * call_.type.bytes < 8) multiple *= 2;
      if (narrowest * multiple * stride * call_.type.bytes < 16) height *= stride > 1 ? 2 : 1;
      if (rows_are_planes_ && overlap(geometry.width) > 0)
        height = ceil_div<int64_t>(height, 2), multiple *= backward_ ? 1 : 2;
    }
    if (overlap(geometry.height) > 0 && !(backward_ && channels_last() && rows > 2))
      height = larger<int64_t>(height, rows <= 4 ? 2 : 1);
    // Neighbouring dilated windows share few pixels, so a larger tile would only cost registers.
    if (channels_last() && geometry.height.dilation > 1) multiple = height = 1;
    width_ = narrowest * tuned(tuning.tile_width, multiple);
    height_ = tuned(tuning.tile_height, smaller(height, geometry.height.output));
    depth_ = tuned(tuning.tile_depth, 1);
    threads_ = tuned(tuning.threads, 128);
    // The compiler holds most of a tile's inputs in registers at once.
    if (!backward_ && overlap(geometry.width) > 0 && volume(span) > 64 && geometry.width.dilation == 1 &&
        channels_ * call_.type.bytes > 8)
      channels_ /= 2;
  }

  bool fits() const {
    const int64_t staged = width_ * (backward_ ? call_.geometry.width.stride * call_.type.bytes : 16);
    return unrolled_steps() <= kMostUnrolled && (channels_last() || threads_ * staged <= kMostStaged) &&
           (!backward_ || gradients_fit());
  }

  // A backward tile keeps a sum for each input in a register; in an average, most of them are one and the same.
  bool gradients_fit() const {
    const auto inputs = [](const Axis& axis, int64_t windows) { return windows * axis.stride; };
    const auto reaching = [](const Axis& axis, int64_t windows) { return span(axis, windows) / axis.stride; };
    const int64_t sums = volume(inputs) * channels_ * larger(call_.type.bytes / 4, 1);
    return sums <= (is_average(call_) ? kMostShares : kMostSums) && volume(reaching) <= kMostReaching;
  }

  int64_t volume(const auto& length) const {
    const Geometry& geometry = call_.geometry;
    return length(geometry.depth, depth_) * length(geometry.height, height_) * length(geometry.width, width_);
  }

  // Halves one side of the tile, unless none is left.
  bool shrink() {
    if (depth_ > 1) depth_ /= 2;
    else if (channels_ * call_.type.bytes > 8) channels_ /= 2;
    else if (height_ > 2 || (height_ > 1 && height_ >= width_)) height_ /= 2;
    else if (width_ > 1) width_ /= 2;
    else if (channels_ > 1) channels_ /= 2;
    else return false;
    return true;
  }

  void choose_bands() {
    const Geometry& geometry = call_.geometry;
    const int64_t position_bytes = backward_ || call_.kind == Positions::None ? 0
                                   : call_.kind == Positions::Taps            ? 1
                                                                              : 8;
    const int64_t row = backward_ ? geometry.width.input : geometry.width.output, across = items().width;
    const bool rows_end_on_sectors = row * call_.type.bytes % kSector == 0 && row * position_bytes % kSector == 0;
    const int64_t slices = depth_ * (backward_ ? geometry.depth.stride : 1);
    if (channels_last() || !tuning.bands || rows_end_on_sectors || slices > 1) return;
    const int64_t tile = height_ * width_ * (backward_ ? geometry.height.stride * geometry.width.stride : 1);
    // The smallest block that leaves few threads without a tile.
    for (int64_t threads = threads_; threads <= kBlock; threads += kWarp) {
      if (threads * tile * (call_.type.bytes + position_bytes) > kMostStaged / 2) return;
      if (threads % across * 6 > threads) continue;
      threads_ = threads;
      band_items_ = threads - threads % across;
      return;
    }
  }

  int64_t unrolled_steps() const {
    const Geometry& geometry = call_.geometry;
    const int64_t row = width_ * channels_ * larger(geometry.width.kernel, geometry.width.stride);
    if (call_.pass != Pass::MaxBackward) return span(geometry.depth, depth_) * span(geometry.height, height_) * row;
    const auto meetings = [](const Axis& axis, int64_t windows) { return windows * larger(axis.kernel, axis.stride); };
    return meetings(geometry.depth, depth_) * meetings(geometry.height, height_) * row;
  }

  Items items() const {
    const Geometry& geometry = call_.geometry;
    const auto tiles = [&](const Axis& axis, int64_t windows) {
      return backward_ ? ceil_div(axis.input, windows * axis.stride) : ceil_div(axis.output, windows);
    };
    return {geometry.planes, tiles(geometry.depth, depth_), tiles(geometry.height, height_),
            tiles(geometry.width, width_), geometry.channels / channels_};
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
  int64_t depth_ = 1, height_ = 1, width_ = 1;  // in windows
  int64_t channels_ = 1, threads_ = 0;
  int64_t band_items_ = 0;  // tiles in a block of whole bands, or 0
};

}  // namespace pool
