// Window geometry for one, two and three dimensions, fixed and adaptive. Shared by host and device.
#pragma once

#include "core/element.h"

namespace pool {

enum class Reduction { Max, Average };

// The taps of one window that fall inside the input: first, first + dilation, and so on.
template <class I>
struct Taps {
  I first;
  I count;    // 0 for a window of padding alone
  I skipped;  // taps that lie in the padding before `first`
};

// The windows [begin, end).
template <class I>
struct Windows {
  I begin, end;
};

// A fixed window fits (input + slack) / stride + 1 times along an axis. The last must start before the input ends.
POOL_INLINE int64_t slack(int64_t kernel, int64_t stride, int64_t padding, int64_t dilation, bool ceil_mode) {
  const int64_t whole = 2 * padding - dilation * (kernel - 1) - 1;
  return ceil_mode ? smaller(whole + stride - 1, padding - 1) : whole;
}

// One spatial axis. An adaptive axis has stride 1, padding 0, dilation 1, and `kernel` bounds its windows.
// `Size` holds what is divided by: an integer, or a type that divides faster.
template <class I, class Size = I>
struct AxisOf {
  Size input = 1, output = 1;
  I kernel = 1;
  Size stride = 1;
  I padding = 0, dilation = 1;
  bool adaptive = false;

  // Where tap 0 of a window lies; negative inside the padding.
  POOL_INLINE I start(I window) const { return adaptive ? window * input / output : window * stride - padding; }

  POOL_INLINE Taps<I> taps(I window) const {
    const I from = start(window);
    if (adaptive) return {from, ceil_div((window + 1) * input, output) - from, 0};
    const I skipped = from < 0 ? steps(-from) : 0;
    const I reached = from + (kernel - 1) * dilation < input ? kernel : steps(input - from);
    return {from + skipped * dilation, larger<I>(reached - skipped, 0), skipped};
  }

  // This axis's factor of an average's divisor. The overhang of ceil_mode never counts.
  POOL_INLINE I counted(I window, bool include_padding) const {
    if (adaptive || !include_padding) return taps(window).count;
    return smaller<I>(kernel, input + padding - start(window));
  }

  // The windows that reach over an input position. With dilation, some of them step over it.
  POOL_INLINE Windows<I> covering(I position) const {
    if (adaptive) return {position * output / input, ceil_div((position + 1) * output, input)};
    const I beyond = position + padding - (kernel - 1) * dilation;
    return {beyond > 0 ? ceil_div(beyond, stride) : 0, smaller<I>((position + padding) / stride + 1, output)};
  }

  // Which tap of a covering window an input position is, or -1 if the window steps over it.
  POOL_INLINE I tap_at(I window, I position) const {
    const I distance = position - start(window);
    return dilation == 1 ? distance : distance % dilation == 0 ? distance / dilation : -1;
  }

  // Each output is just its input.
  POOL_INLINE bool is_identity() const { return kernel == 1 && stride == 1 && input == output; }

  // One window that holds the whole axis and nothing else.
  POOL_INLINE bool is_global() const { return output == 1 && kernel == input && padding == 0 && dilation == 1; }

 private:
  POOL_INLINE I steps(I distance) const { return dilation == 1 ? distance : ceil_div<I>(distance, dilation); }
};

using Axis = AxisOf<int64_t>;

// A dense tensor seen as [planes, depth, height, width, channels].
// Contiguous: planes is batch x C and channels is 1. Channels-last: planes is the batch and channels is C.
// An op of fewer than three dimensions leaves the leading axes at size 1.
template <class I, class Size = I>
struct GeometryOf {
  I planes = 1;
  AxisOf<I, Size> depth, height, width;
  I channels = 1;

  POOL_INLINE I input_pixels() const { return depth.input * height.input * width.input; }
  POOL_INLINE I output_pixels() const { return depth.output * height.output * width.output; }
  POOL_INLINE I window_taps() const { return depth.kernel * height.kernel * width.kernel; }

  // The two ways to name a maximum's position: see `Positions`.
  POOL_INLINE I index(I z, I y, I x) const { return (z * height.input + y) * width.input + x; }
  POOL_INLINE I tap(I z, I y, I x) const { return (z * height.kernel + y) * width.kernel + x; }

  // The index that a tap of the window at output (z, y, x) names, or -1 if it lies in the padding.
  POOL_INLINE I index_of_tap(I tap, I z, I y, I x) const {
    z = depth.start(z) + tap / width.kernel / height.kernel * depth.dilation;
    y = height.start(y) + tap / width.kernel % height.kernel * height.dilation;
    x = width.start(x) + tap % width.kernel * width.dilation;
    const bool inside = z >= 0 && z < depth.input && y >= 0 && y < height.input && x >= 0 && x < width.input;
    return inside ? index(z, y, x) : -1;
  }
};

using Geometry = GeometryOf<int64_t>;

// How a max pool records where each maximum was. The record is laid out like the values.
enum class Positions : int32_t {
  None,
  Taps,     // uint8_t: GeometryOf::tap. A window of padding alone names any of its taps.
  Indices,  // int64_t: GeometryOf::index, as torch's. A window of padding alone has -1.
};

inline constexpr int64_t kMostByteTaps = 256;

struct Divisor {
  int64_t fixed = 0;  // 0: count the window's taps
  bool include_padding = true;

  template <class I, class Size>
  POOL_INLINE int64_t of(const GeometryOf<I, Size>& geometry, I z, I y, I x) const {
    if (fixed != 0) return fixed;
    return int64_t{geometry.depth.counted(z, include_padding)} * geometry.height.counted(y, include_padding) *
           geometry.width.counted(x, include_padding);
  }
};

}  // namespace pool
