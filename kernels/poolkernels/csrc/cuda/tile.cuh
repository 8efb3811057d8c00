// Register tiles for the sliding kernels: which tile a thread has, and where it lies.
#pragma once

#include "cuda/variants.cuh"

namespace pool {

// One axis of a window that is known at compile time.
template <int Kernel, int Stride, int Padding, int Dilation>
struct Slide {
  static constexpr int kernel = Kernel, stride = Stride, padding = Padding, dilation = Dilation;
  static constexpr int reach = (Kernel - 1) * Dilation;

  // With the constants in place, the shared geometry's divisions fold away.
  static POOL_DEVICE AxisOf<int> of(const FastAxis<int>& axis) {
    return {axis.input, axis.output, Kernel, Stride, Padding, Dilation};
  }
};

// A tile advances by `Count` windows along this axis.
template <class S, int Count>
struct Tiled : S {
  static constexpr int windows = Count;
};

// What a thread moves at once: neighbouring pixels of a contiguous row, or the channels of one channels-last pixel.
// `WholeWords`: the sources begin and end on 4-byte boundaries. `Bands`: a block's tiles make whole rows.
template <bool ChannelsLast, int Channels, int SourcePixels, int ResultPixels, bool WholeWords, bool Bands>
struct Access {
  static constexpr bool channels_last = ChannelsLast, whole_words = WholeWords, bands = Bands;
  static constexpr int channels = Channels, source_pixels = SourcePixels, result_pixels = ResultPixels;
};

// A variant of a sliding kernel: its tile in windows, and whether all windows of an average have one divisor.
template <int Depth, int Height, int Width, class A, bool UniformDivisor>
struct Tiling {
  template <template <class, Reduction, Positions, bool, class, class, class, class, int> class Kernel, class T,
            Reduction R, Positions Kind, class D, class H, class W, int Threads>
  using Of = Kernel<T, R, Kind, UniformDivisor, Tiled<D, Depth>, Tiled<H, Height>, Tiled<W, Width>, A, Threads>;
};

// The input or the output side of a pooling, seen from a tile's origin.
struct Frame {
  int z, y, x;
  int depth, height, width;
  int channels;
  int64_t origin;  // in elements

  POOL_DEVICE Frame(int plane, int z, int y, int x, int channel, int depth, int height, int width, int channels)
      : z(z),
        y(y),
        x(x),
        depth(depth),
        height(height),
        width(width),
        channels(channels),
        origin(((int64_t{plane} * depth + z) * height + y) * (width * channels) + (x * channels + channel)) {}

  // From the origin. It may wrap round outside the tensor, where it is never used.
  POOL_DEVICE int offset(int dz, int dy, int dx = 0) const {
    return ((unsigned(dz) * height + dy) * width + dx) * channels;
  }

  POOL_DEVICE bool has_column(int dx) const { return unsigned(x + dx) < unsigned(width); }

  POOL_DEVICE bool has_row(int dz, int dy) const {
    return unsigned(z + dz) < unsigned(depth) && unsigned(y + dy) < unsigned(height);
  }
};

template <class V>
struct Reciprocal {
  V divisor, scale;

  // Gives what a division gives, in a fraction of its instructions. The product alone can be one unit off, and then
  // the mean of ones is not 1. An infinite product has no remainder to mend it with.
  POOL_DEVICE V divide(V sum) const {
    const V product = sum * scale, mended = fma(fma(-product, divisor, sum), scale, product);
    return mended == mended ? mended : product;
  }
};

template <class D, class H, class W, class A, int Threads>
struct Tile {
  GeometryOf<int> geometry;
  // A spare thread repeats the last tile, because every thread takes part in a staged store.
  bool is_spare;
  Place<int> place;

  POOL_DEVICE Tile(const SlidingParams& params, int item, bool is_spare) : is_spare(is_spare) {
    const auto& given = params.geometry;
    geometry = {given.planes, D::of(given.depth), H::of(given.height), W::of(given.width),
                A::channels_last ? given.channels : 1};
    place = locate<3, A::channels_last>(params.grid, item);
  }

  static POOL_DEVICE int block_begin(const SlidingParams& params, int block) {
    return smaller(block * (A::bands ? params.block_items : Threads), params.grid.items);
  }

  static POOL_DEVICE Tile own(const SlidingParams& params) {
    const int item = block_begin(params, blockIdx.x) + threadIdx.x, end = block_begin(params, blockIdx.x + 1);
    return Tile(params, smaller(item, end - 1), item >= end);
  }

  // The first tile of this block, or with `ahead` 1 of the next: after the last block, one past the tensor.
  static POOL_DEVICE Tile first_of_block(const SlidingParams& params, int ahead) {
    return Tile(params, block_begin(params, blockIdx.x + ahead), false);
  }

  POOL_DEVICE Frame input() const {
    return Frame(place.plane, place.z * D::windows * D::stride, place.y * H::windows * H::stride,
                 place.x * W::windows * W::stride, place.channel * A::channels, geometry.depth.input,
                 geometry.height.input, geometry.width.input, geometry.channels);
  }

  POOL_DEVICE Frame output() const {
    return Frame(place.plane, place.z * D::windows, place.y * H::windows, place.x * W::windows,
                 place.channel * A::channels, geometry.depth.output, geometry.height.output, geometry.width.output,
                 geometry.channels);
  }

  // For a window, counted from the tile's first.
  template <class V, bool Uniform>
  POOL_DEVICE Reciprocal<V> reciprocal(const SlidingParams& params, int dz, int dy, int dx) const {
    if constexpr (Uniform) return {V(params.uniform_divisor), V(params.uniform_scale)};
    const Frame first = output();
    const Divisor counted{0, params.divisor.include_padding};
    const V divisor = V(larger(int(counted.of(geometry, first.z + dz, first.y + dy, first.x + dx)), 1));
    return {divisor, 1 / divisor};
  }
};

}  // namespace pool
