// Chooses one tile for the sliding kernels. It depends on the window and on how rows are aligned, and not on sizes.
#pragma once

#include <numeric>

#include "cuda/plan.h"

namespace pool {

class SlidingTile {
 public:
  // These bound compile time, registers and shared memory.
  static constexpr int64_t kMostUnrolled = 6000, kMostStaged = 48 << 10;

  // For contiguous input rows that are a multiple of `run` pixels long.
  SlidingTile(const PoolCall& call, bool rows_are_planes, int64_t run, bool uniform_divisor)
      : call_(&call), backward_(is_backward(call)), uniform_divisor_(uniform_divisor) {
    choose(rows_are_planes, run);
    while (!fits() && shrink()) {
    }
    if (channels_last()) return;
    input_pixels_ = dividing(width_ * call.geometry.width.stride, run);
    output_pixels_ = dividing(width_, widest_access(call.type));
    while (!divides_all_outputs(output_pixels_, run)) output_pixels_ /= 2;
  }

  bool operator==(const SlidingTile&) const = default;

  bool fits() const {
    return unrolled_steps() <= kMostUnrolled && staged_bytes() <= kMostStaged && (!backward_ || gradients_fit());
  }

  bool suits_call(bool has_uniform_divisor) const {
    const Axis& width = call_->geometry.width;
    return (has_uniform_divisor || !uniform_divisor_) &&
           dividing(width.input, input_access(*call_, input_pixels_)) == input_pixels_ &&
           dividing(width.output, output_access(*call_, output_pixels_)) == output_pixels_;
  }

  // These two depend on the sizes, so only a sweep asks for them.
  void try_bands_and_shifts() {
    choose_bands();
    shifts_ = shifts_words(source_pixels());
  }

  std::string name() const {
    const std::string access = specialised("Access", channels_last(), channels_, source_pixels(),
                                           backward_ ? input_pixels_ : output_pixels_, shifts_, band_items_ != 0);
    return specialised("Tiling", depth_, height_, width_, access, uniform_divisor_);
  }

  int64_t threads() const { return threads_; }
  int64_t block_items() const { return tuned(band_items_, threads_); }

  int64_t staged_bytes() const {
    const int64_t window_bytes = backward_ ? call_->geometry.width.stride * call_->type.bytes : 16;
    return channels_last() ? 0 : threads_ * width_ * window_bytes;
  }

  int64_t unrolled_steps() const {
    const Geometry& geometry = call_->geometry;
    const int64_t row = width_ * channels_ * larger(geometry.width.kernel, geometry.width.stride);
    if (call_->pass != Pass::MaxBackward) return span(geometry.depth, depth_) * span(geometry.height, height_) * row;
    const auto meetings = [](const Axis& axis, int64_t windows) { return windows * larger(axis.kernel, axis.stride); };
    return meetings(geometry.depth, depth_) * meetings(geometry.height, height_) * row;
  }

  Items items() const {
    const Geometry& geometry = call_->geometry;
    const auto tiles = [&](const Axis& axis, int64_t windows) {
      return backward_ ? ceil_div(axis.input, windows * axis.stride) : ceil_div(axis.output, windows);
    };
    return {geometry.planes, tiles(geometry.depth, depth_), tiles(geometry.height, height_),
            tiles(geometry.width, width_), geometry.channels / channels_};
  }

 private:
  static constexpr int64_t kMostSums = 128, kMostShares = 1024, kMostReaching = 320;
  static constexpr int64_t kSector = 32;  // bytes

  static int64_t span(const Axis& axis, int64_t windows) {
    return (windows - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  }

  bool channels_last() const { return call_->geometry.channels > 1; }
  int64_t source_pixels() const { return backward_ ? output_pixels_ : input_pixels_; }

  // Whether every input row that is a multiple of `run` gives an output row that is a multiple of `pixels`.
  bool divides_all_outputs(int64_t pixels, int64_t run) const {
    const Axis& width = call_->geometry.width;
    const int64_t extra =
        slack(width.kernel, width.stride, width.padding, width.dilation, call_->sizing == Sizing::Ceil);
    // Any `stride` + 1 such rows in a row settle it. These are longer than every window.
    for (int64_t input = run * width.stride * 64, end = input + run * width.stride; input <= end; input += run) {
      if (((input + extra) / width.stride + 1) % pixels != 0) return false;
    }
    return true;
  }

  // Whether sources of single bytes or halves should be loaded by whole words, none of which may lie outside them.
  bool shifts_words(int64_t pixels) const {
    const Geometry& geometry = call_->geometry;
    const int64_t count = geometry.planes * (backward_ ? geometry.output_pixels() : geometry.input_pixels());
    const bool reads_taps = backward_ && call_->kind == Positions::Taps;
    const int64_t per_word = reads_taps ? 4 : 4 / call_->type.bytes;
    return !channels_last() && tuning.shifts && pixels < per_word && count % per_word == 0 &&
           aligned(call_->source, 1, 4) == 4 && (!reads_taps || aligned(call_->positions, 1, 4) == 4);
  }

  void choose(bool rows_are_planes, int64_t run) {
    const Geometry& geometry = call_->geometry;
    const auto overlap = [](const Axis& axis) { return (axis.kernel - 1) * axis.dilation + 1 - axis.stride; };
    const int64_t stride = geometry.width.stride, rows = geometry.height.stride * geometry.depth.stride;
    int64_t narrowest = 1, multiple = 1, height = ceil_div<int64_t>(4, rows);
    if (channels_last()) {
      channels_ = channel_access(*call_, widest_access(call_->type));
      multiple = overlap(geometry.width) <= stride - 1 ? 1 : 2;
      if (rows_are_planes && multiple > 1) multiple = 4, height = 2;
    } else {
      narrowest = run / std::gcd(run, stride);
      while (narrowest * multiple * stride * call_->type.bytes < 8) multiple *= 2;
      if (narrowest * multiple * stride * call_->type.bytes < 16) height *= stride > 1 ? 2 : 1;
      if (rows_are_planes && overlap(geometry.width) > 0)
        height = ceil_div<int64_t>(height, 2), multiple *= backward_ ? 1 : 2;
    }
    if (overlap(geometry.height) > 0 && !(backward_ && channels_last() && rows > 2))
      height = larger<int64_t>(height, rows <= 4 ? 2 : 1);
    // Neighbouring dilated windows share few pixels, so a larger tile would only cost registers.
    if (channels_last() && geometry.height.dilation > 1) multiple = height = 1;
    width_ = narrowest * tuned(tuning.tile_width, multiple);
    height_ = tuned(tuning.tile_height, geometry.height.output == 1 && !rows_are_planes ? 1 : height);
    depth_ = tuned(tuning.tile_depth, 1);
    threads_ = tuned(tuning.threads, 128);
    // The compiler holds most of a tile's inputs in registers at once.
    if (!backward_ && overlap(geometry.width) > 0 && volume(span) > 64 && geometry.width.dilation == 1 &&
        channels_ * call_->type.bytes > 8)
      channels_ /= 2;
  }

  // A backward tile keeps a sum for each input in a register; in an average, most of them are one and the same.
  bool gradients_fit() const {
    const auto inputs = [](const Axis& axis, int64_t windows) { return windows * axis.stride; };
    const auto reaching = [](const Axis& axis, int64_t windows) { return span(axis, windows) / axis.stride; };
    const int64_t sums = volume(inputs) * channels_ * larger(call_->type.bytes / 4, 1);
    return sums <= (is_average(*call_) ? kMostShares : kMostSums) && volume(reaching) <= kMostReaching;
  }

  int64_t volume(const auto& length) const {
    const Geometry& geometry = call_->geometry;
    return length(geometry.depth, depth_) * length(geometry.height, height_) * length(geometry.width, width_);
  }

  // Halves one side of the tile, unless none is left.
  bool shrink() {
    if (depth_ > 1) depth_ /= 2;
    else if (channels_ * call_->type.bytes > 8) channels_ /= 2;
    else if (height_ > 2 || (height_ > 1 && height_ >= width_)) height_ /= 2;
    else if (width_ > 1) width_ /= 2;
    else if (channels_ > 1) channels_ /= 2;
    else return false;
    return true;
  }

  void choose_bands() {
    const Geometry& geometry = call_->geometry;
    const int64_t position_bytes = backward_ || call_->kind == Positions::None ? 0
                                   : call_->kind == Positions::Taps            ? 1
                                                                               : 8;
    const int64_t row = backward_ ? geometry.width.input : geometry.width.output, across = items().width;
    const bool rows_end_on_sectors = row * call_->type.bytes % kSector == 0 && row * position_bytes % kSector == 0;
    const int64_t slices = depth_ * (backward_ ? geometry.depth.stride : 1);
    if (channels_last() || !tuning.bands || rows_end_on_sectors || slices > 1) return;
    const int64_t tile = height_ * width_ * (backward_ ? geometry.height.stride * geometry.width.stride : 1);
    // The smallest block that leaves few threads without a tile.
    for (int64_t threads = threads_; threads <= kBlock; threads += kWarp) {
      if (threads * tile * (call_->type.bytes + position_bytes) > kMostStaged / 2) return;
      if (threads % across * 6 > threads) continue;
      threads_ = threads;
      band_items_ = threads - threads % across;
      return;
    }
  }

  const PoolCall* call_;
  bool backward_, uniform_divisor_, shifts_ = false;
  int64_t depth_ = 1, height_ = 1, width_ = 1;                   // in windows
  int64_t channels_ = 1, input_pixels_ = 1, output_pixels_ = 1;  // in one access
  int64_t threads_ = 0;
  int64_t band_items_ = 0;  // tiles in a block of whole bands, or 0
};

}  // namespace pool
