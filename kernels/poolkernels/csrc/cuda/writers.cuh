// Stores the rows of a register tile. An instruction that fills only part of a 32-byte sector costs about as much
// as a whole one, so both writers arrange for whole sectors.
#pragma once

#include "cuda/tile.cuh"

namespace pool {

// Stores the rows of a tile that is `Width` pixels wide. Where a contiguous row takes a thread several stores,
// the warp first trades them through shared memory, so that each instruction fills whole sectors.
template <class T, class A, int Width, int Threads>
class RowWriter {
  static constexpr int pixels = smaller<int>(A::result_pixels, kWidestAccess / sizeof(T)), stores = Width / pixels;
  static constexpr bool staged = !A::channels_last && stores > 1;
  using Store = Pack<T, pixels * A::channels>;

 public:
  POOL_DEVICE RowWriter(void* tensor, const Frame& frame, bool is_spare, const Frame&, const Frame&) : frame_(frame) {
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

  POOL_DEVICE void finish() const {}

 private:
  Frame frame_;
  T* targets_[stores];
  int slices_left_[stores], rows_left_[stores];
};

// For short contiguous rows that do not end on sectors. The block's tiles make one stretch of the tensor, which
// it assembles in shared memory and then copies out 16 bytes at a time, wherever the rows begin.
template <class T, class A, int Height, int Width, int Threads>
class BandWriter {
  static constexpr int widest = kWidestAccess / sizeof(T), pixels = smaller(A::result_pixels, widest);

  static POOL_DEVICE T* stage() {
    alignas(kWidestAccess) __shared__ T elements[Threads * Height * Width + widest];
    return elements;
  }

 public:
  POOL_DEVICE BandWriter(void* tensor, const Frame& frame, bool is_spare, const Frame& first, const Frame& next)
      : frame_(frame), is_spare_(is_spare) {
    T* stretch = static_cast<T*>(tensor) + first.origin;
    // The copy in shared memory has the tensor's own alignment.
    begin_ = reinterpret_cast<uintptr_t>(stretch) % kWidestAccess / sizeof(T);
    end_ = begin_ + int(next.origin - first.origin);
    own_ = begin_ + int(frame.origin - first.origin);
    aligned_ = settled(stretch - begin_);
  }

  template <class V>
  POOL_DEVICE void store(int, int dy, const V* values) const {
#pragma unroll
    for (int dx = 0; dx < Width; dx += pixels) {
      if (!is_spare_ && frame_.has_row(0, dy) && frame_.has_column(dx)) {
        Pack<T, pixels>::of(values + dx).store(stage() + own_ + frame_.offset(0, dy, dx));
      }
    }
  }

  POOL_DEVICE void finish() const {
    __syncthreads();
    const int body = smaller(ceil_div(begin_, widest) * widest, end_), tail = larger(end_ / widest * widest, body);
#pragma unroll
    for (int i = 0; i < ceil_div(Height * Width, widest); ++i) {
      const int at = body + (i * Threads + threadIdx.x) * widest;
      if (at < tail) reinterpret_cast<const Pack<T, widest>*>(stage() + at)->store(aligned_ + at);
    }
    const int edge = threadIdx.x < widest ? begin_ + threadIdx.x : tail + threadIdx.x - widest;
    if (edge < (threadIdx.x < widest ? body : end_)) store_word(aligned_ + edge, stage()[edge]);
  }

 private:
  Frame frame_;
  bool is_spare_;
  int begin_, end_, own_;
  T* aligned_;
};

// A writer for the output side of a pooling, or for its input side.
template <class T, class A, int Height, int Width, int Threads, class Tile>
POOL_DEVICE auto make_writer(void* tensor, const SlidingParams& params, const Tile& tile, Frame (Tile::*side)() const) {
  using Writer = If<A::bands, BandWriter<T, A, Height, Width, Threads>, RowWriter<T, A, Width, Threads>>;
  return Writer(tensor, (tile.*side)(), tile.is_spare, (Tile::first_of_block(params, 0).*side)(),
                (Tile::first_of_block(params, 1).*side)());
}

}  // namespace pool
