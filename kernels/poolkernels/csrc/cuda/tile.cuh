// Register tiles for the sliding kernels: where a thread's tile lies, and how its rows move to and from memory.
#pragma once

#include "cuda/pair.cuh"

namespace pool {

// One axis of a window that is known at compile time. A tile advances by `Count` windows along it.
template <int Kernel, int Stride, int Padding, int Dilation, int Count>
struct Slide {
  static constexpr int kernel = Kernel, stride = Stride, padding = Padding, dilation = Dilation, windows = Count;
  static constexpr int reach = (Kernel - 1) * Dilation;

  // With the constants in place, the shared geometry's divisions fold away.
  static POOL_DEVICE AxisOf<int> of(const AxisOf<int>& axis) {
    return {axis.input, axis.output, Kernel, Stride, Padding, Dilation};
  }
};

// What a thread moves at once: neighbouring pixels of a contiguous row, or the channels of one channels-last pixel.
template <bool ChannelsLast, int Channels, int SourcePixels, int ResultPixels>
struct Access {
  static constexpr bool channels_last = ChannelsLast;
  static constexpr int channels = Channels, source_pixels = SourcePixels, result_pixels = ResultPixels;
};

// The input or the output side of a pooling, seen from a tile's origin.
struct Frame {
  int z, y, x;
  int depth, height, width;
  int channels;
  int64_t origin;  // in elements

  POOL_DEVICE Frame(int plane, int z, int y, int x, int channel, int depth, int height, int width, int channels)
      : z(z), y(y), x(x), depth(depth), height(height), width(width), channels(channels),
        origin(((int64_t{plane} * depth + z) * height + y) * (width * channels) + (x * channels + channel)) {}

  // From the origin. It may wrap round outside the tensor, where it is never used.
  POOL_DEVICE int offset(int dz, int dy, int dx = 0) const { return ((unsigned(dz) * height + dy) * width + dx) * channels; }

  // For a tensor that is absent: loads from it fold away.
  POOL_DEVICE Frame emptied() const { return Frame(0, 0, 0, 0, 0, 0, 0, 0, 0); }

  POOL_DEVICE bool has_row(int dz, int dy) const {
    return unsigned(z + dz) < unsigned(depth) && unsigned(y + dy) < unsigned(height);
  }
};

template <class D, class H, class W, class A, int Threads>
struct Tile {
  GeometryOf<int> geometry;
  // Spare threads repeat the last tile, so that whole warps take part in a staged store.
  bool is_spare;
  Place<int> place;

  POOL_DEVICE explicit Tile(const SlidingParams& params) {
    const auto& given = params.geometry;
    geometry = {given.planes, D::of(given.depth), H::of(given.height), W::of(given.width),
                A::channels_last ? given.channels : 1};
    const int item = blockIdx.x * Threads + threadIdx.x;
    is_spare = item >= params.grid.items;
    place = locate<3, A::channels_last>(params.grid, smaller(item, params.grid.items - 1));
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

  // 1 / divisor for a window, counted from the tile's first.
  template <class V, bool Uniform>
  POOL_DEVICE V scale(const SlidingParams& params, int dz, int dy, int dx) const {
    if constexpr (Uniform) return V(params.scale);
    const Frame first = output();
    const Divisor counted{0, params.divisor.include_padding};
    return V(1) / V(larger(int(counted.of(geometry, first.z + dz, first.y + dy, first.x + dx)), 1));
  }
};

// The pixels [First, First + Count) of one row of a tile, with `fill` outside the tensor.
// The row's width is a multiple of a load, so each load lies wholly inside or wholly outside.
template <class T, class A, int First, int Count>
struct Row {
  static constexpr int pixels = A::source_pixels;
  static constexpr int begin = floor_div(First, pixels), end = floor_div(First + Count - 1, pixels) + 1;
  using Load = Pack<T, pixels * A::channels>;

  Load loads[end - begin];

  POOL_DEVICE Row(const void* tensor, const Frame& frame, int dz, int dy, T fill) {
    const T* row = settled(settled(static_cast<const T*>(tensor) + frame.origin) + frame.offset(dz, dy));
    const bool has_row = frame.has_row(dz, dy);
#pragma unroll
    for (int i = begin; i < end; ++i) {
      loads[i - begin] = Load::filled(fill);
      if (has_row && unsigned(frame.x + i * pixels) < unsigned(frame.width)) {
        loads[i - begin] = Load::load(row + frame.offset(0, 0, i * pixels));
      }
    }
  }

  POOL_DEVICE auto at(int dx, int channel) const {
    const int place = place_of(dx, channel);
    if constexpr (sizeof(T) == 1) return __byte_perm(load_of(dx).word_of(place), 0, 0x4440 + place % 4);
    else return load_of(dx)[place];
  }

  POOL_DEVICE Pair<T> pair(int low_dx, int low_channel, int high_dx, int high_channel) const {
    const int low = place_of(low_dx, low_channel), high = place_of(high_dx, high_channel);
    return Pair<T>::of_halves(load_of(low_dx).word_of(low), low % 2, load_of(high_dx).word_of(high), high % 2);
  }

 private:
  POOL_DEVICE const Load& load_of(int dx) const { return loads[(dx - begin * pixels) / pixels]; }
  static POOL_DEVICE int place_of(int dx, int channel) { return (dx - begin * pixels) % pixels * A::channels + channel; }
};

// Stores the rows of a tile that is `Width` pixels wide. Where a contiguous row takes a thread several stores,
// the warp first trades them through shared memory, so that each instruction fills whole sectors.
template <class T, class A, int Width, int Threads>
class RowWriter {
  static constexpr int pixels = smaller<int>(A::result_pixels, kWidestAccess / sizeof(T)), stores = Width / pixels;
  static constexpr bool staged = !A::channels_last && stores > 1;
  using Store = Pack<T, pixels * A::channels>;

 public:
  POOL_DEVICE RowWriter(void* tensor, const Frame& frame, bool is_spare) : frame_(frame) {
    // How many slices, rows and pixels of the tile lie inside the tensor, in one word for the shuffle.
    const int left = smaller(frame.depth - frame.z, 255) | smaller(frame.height - frame.y, 255) << 8 |
                     (is_spare ? 0 : smaller(frame.width - frame.x, Width)) << 16;
#pragma unroll
    for (int i = 0; i < stores; ++i) {
      const int slot = i * kWarp + threadIdx.x % kWarp;
      const int dx = (staged ? slot % stores : i) * pixels;
      const int64_t origin = staged ? shuffle(frame.origin, slot / stores) : frame.origin;
      const int owner_left = staged ? shuffle(left, slot / stores) : left;
      targets_[i] = settled(static_cast<T*>(tensor) + origin + frame.offset(0, 0, dx));
      slices_left_[i] = owner_left & 255;
      rows_left_[i] = dx < owner_left >> 16 ? owner_left >> 8 & 255 : 0;
    }
  }

  // `values` holds Width pixels of A::channels each.
  template <class V>
  POOL_DEVICE void store(int dz, int dy, const V* values) const {
    Store packs[stores];
    if constexpr (staged) {
      constexpr int run = larger(pixels, smaller<int>(Width & -Width, kWidestAccess / sizeof(T)));
      alignas(kWidestAccess) __shared__ T stage[Threads * Width];
      __syncwarp();
#pragma unroll
      for (int dx = 0; dx < Width; dx += run) Pack<T, run>::of(values + dx).store(stage + threadIdx.x * Width + dx);
      __syncwarp();
      const Store* warp = reinterpret_cast<const Store*>(stage + threadIdx.x / kWarp * kWarp * Width);
#pragma unroll
      for (int i = 0; i < stores; ++i) packs[i] = warp[i * kWarp + threadIdx.x % kWarp];
    } else {
#pragma unroll
      for (int i = 0; i < stores; ++i) packs[i] = Store::of(values + i * pixels * A::channels);
    }
#pragma unroll
    for (int i = 0; i < stores; ++i) {
      if ((dz == 0 || dz < slices_left_[i]) && dy < rows_left_[i]) packs[i].store(targets_[i] + frame_.offset(dz, dy));
    }
  }

 private:
  Frame frame_;
  T* targets_[stores];
  int slices_left_[stores], rows_left_[stores];
};

}  // namespace pool
