// Loads one row of a register tile.
#pragma once

#include "cuda/pair.cuh"
#include "cuda/tile.cuh"

namespace pool {

// The pixels [First, First + Count), with `fill` outside the tensor.
template <class T, class A, int First, int Count>
class Row {
  // Rows that start anywhere within a word are loaded by words all the same, and shifted into place.
  static constexpr bool shifts = A::whole_words && A::source_pixels * sizeof(T) < 4;
  static constexpr int pixels = shifts ? 4 / sizeof(T) : A::source_pixels;
  static constexpr int begin = shifts ? First : floor_div(First, pixels) * pixels;
  static constexpr int count = ceil_div(First + Count - begin, pixels);
  using Load = Pack<T, pixels * A::channels>;

 public:
  POOL_DEVICE Row(const void* tensor, const Frame& frame, int dz, int dy, T fill) {
    const T* row = settled(settled(static_cast<const T*>(tensor) + frame.origin) + frame.offset(dz, dy));
    if constexpr (shifts) load_shifted(row, frame, frame.has_row(dz, dy), Load::filled(fill).words[0]);
    else load_aligned(row, frame, frame.has_row(dz, dy), fill);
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
  // The row's width is a multiple of a load, so each load lies wholly inside or wholly outside.
  POOL_DEVICE void load_aligned(const T* row, const Frame& frame, bool has_row, T fill) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int dx = begin + i * pixels;
      loads_[i] = Load::filled(fill);
      if (has_row && frame.has_column(dx)) loads_[i] = Load::load(row + frame.offset(0, 0, dx));
    }
  }

  POOL_DEVICE void load_shifted(const T* row, const Frame& frame, bool has_row, uint32_t fill) {
    const int skew = reinterpret_cast<uintptr_t>(row + begin) % 4 / sizeof(T);
    const T* aligned = row + begin - skew;
    uint32_t words[count + 1];
#pragma unroll
    for (int i = 0; i <= count; ++i) {
      const int last_x = frame.x + begin - skew + (i + 1) * pixels - 1;
      words[i] = fill;
      if (i * pixels < Count + pixels - 1 && has_row && unsigned(last_x) < unsigned(frame.width + pixels - 1)) {
        words[i] = Load::load(aligned + i * pixels).words[0];
      }
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const uint32_t word = __funnelshift_r(words[i], words[i + 1], skew * sizeof(T) * 8);
      // Single bytes are positions, which need no fill: the gradient that goes with them is 0.
      const uint32_t inside =
          (frame.has_column(begin + 2 * i) ? 0xffffu : 0) | (frame.has_column(begin + 2 * i + 1) ? 0xffff0000u : 0);
      loads_[i].words[0] = sizeof(T) == 1 ? word : blend(inside, word, fill);
    }
  }

  POOL_DEVICE const Load& load_of(int dx) const { return loads_[(dx - begin) / pixels]; }
  static POOL_DEVICE int place_of(int dx, int channel) { return (dx - begin) % pixels * A::channels + channel; }

  Load loads_[count];
};

}  // namespace pool
