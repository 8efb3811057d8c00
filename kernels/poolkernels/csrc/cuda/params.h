// What the launch code passes to each kernel. Compiled for host and device.
#pragma once

#include "core/call.h"

namespace pool {

inline constexpr int kWarp = 32;
inline constexpr int kWidestAccess = 16;  // bytes
inline constexpr int kBlock = 256;        // threads, unless a kernel says otherwise
inline constexpr int kShortRowsBlock = 128;
inline constexpr int kShortRowsStretch = 16 << 10;  // bytes of the input
inline constexpr int kScatterStretch = 16 << 10;    // bytes of the result

// How many columns of this many bytes fit the shared memory of columns.cu.
POOL_INLINE constexpr int most_columns(int bytes) { return smaller(4096, (32 << 10) / bytes); }

// Division by a number that is known at launch, as a multiplication. For dividends below 2^31.
template <class I>
struct Divider {
  I divisor = 1;
  uint32_t multiplier = 1, shift = 0;

  Divider() = default;
  POOL_INLINE constexpr Divider(I by) : divisor(by) {
    if constexpr (sizeof(I) == 4) {
      while ((int64_t{1} << shift) < by) ++shift;
      multiplier = uint32_t((uint64_t((int64_t{1} << shift) - by) << 32) / by + 1);
    }
  }

  POOL_INLINE constexpr operator I() const { return divisor; }

  friend POOL_INLINE I operator/(I number, const Divider& by) {
    if constexpr (sizeof(I) == 4)
      return (uint32_t(uint64_t(uint32_t(number)) * by.multiplier >> 32) + number) >> by.shift;
    else return number / by.divisor;
  }

  friend POOL_INLINE I ceil_div(I number, const Divider& by) { return (number + by.divisor - 1) / by; }

  // Divides `number` in place and returns the remainder.
  POOL_INLINE I take(I& number) const {
    const I whole = number;
    number = whole / *this;
    return whole - number * divisor;
  }
};

template <class I>
using FastAxis = AxisOf<I, Divider<I>>;
template <class I>
using FastGeometry = GeometryOf<I, Divider<I>>;

// The work items of a pooling kernel, channels fastest and planes slowest.
template <class I>
struct Grid {
  Divider<I> channels, width, height, depth;
  I items;
};

template <class I>
struct PoolParams {
  const void* source;
  void* result;
  void* positions;
  Positions kind;
  FastGeometry<I> geometry;
  Divisor divisor;
  Grid<I> grid;
  int32_t variant;  // see variants.cuh
};

struct SlidingParams : PoolParams<int32_t> {
  int32_t block_items;                    // threads of a block that have a tile
  double uniform_divisor, uniform_scale;  // where all windows have the same one, and 1 over it
  bool rows_are_planes;                   // a 1d op runs as 2d, but its indices must not count the rows
};

// Each window is shared among 2^bits threads: first those of a block, then the grid's y axis.
template <class I>
struct ReduceParams : PoolParams<I> {
  int32_t width_bits, height_bits, depth_bits;
  int32_t block_bits;
  int32_t parts;  // blocks that share a window
  bool from_parts;
  void* partials;
};

struct ColumnsParams : PoolParams<int32_t> {
  Grid<int32_t> packs;  // like `grid`, but with a row's loads in place of its windows
  int32_t block_rows;   // rows of windows
};

struct ShortRowsParams : PoolParams<int32_t> {
  int32_t block_planes;
};

// A slice is one step along the slowest axis.
struct ScatterParams : PoolParams<int32_t> {
  Grid<int32_t> taps;  // of a window
  Divider<int32_t> slice_inputs;
  int32_t slice_windows;
  int32_t elements;  // of the result
  int32_t overlaps;  // a bit for each axis, width first, along which neighbouring windows overlap
};

struct GatherParams {
  PoolCall call;
  int64_t elements;
};

template <class I, int Dims>
struct ExtremumParams {
  const void* sources[3];
  void* results[2];
  bool minimum;
  I packs;
  Divider<I> sizes[Dims];  // the first counts packs
  I source_strides[3][Dims];
  I result_strides[Dims];
};

}  // namespace pool
