// What every kernel uses: its entry point, loops over constants, and vector loads and stores.
//
// A kernel is a class template with `Params`, `threads` and `run`. The launch code names the
// specialisation it wants, and the builder compiles just that one.
#pragma once

#include "core/reducers.h"
#include "cuda/params.h"

#define POOL_DEVICE __device__ __forceinline__

namespace pool {

// How many blocks must fit a multiprocessor. Left to itself (0), ptxas spills some kernels to fit one more.
template <class Kernel>
inline constexpr int least_blocks = is_same<typename Kernel::Params, PoolParams<int64_t>>;

#ifndef POOL_KERNEL
template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, least_blocks<Kernel>)
    kernel(const __grid_constant__ typename Kernel::Params params) {
  Kernel::run(params);
}
#define POOL_KERNEL(...) \
  template __global__ void pool::kernel<__VA_ARGS__>(const __grid_constant__ __VA_ARGS__::Params);

// The emulator counts stores here.
template <class Word>
POOL_DEVICE void store_word(Word* to, Word word) {
  *to = word;
}
#endif

inline constexpr unsigned kAllLanes = 0xffffffffu;

template <bool Condition, class Then, class Else>
struct Choice {
  using type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using type = Else;
};
template <bool Condition, class Then, class Else>
using If = typename Choice<Condition, Then, Else>::type;

// For loops whose counter must be a template argument.
template <int Count, int At = 0, class Body>
POOL_DEVICE void each(const Body& body) {
  if constexpr (At < Count) {
    body.template operator()<At>();
    each<Count, At + 1>(body);
  }
}

POOL_INLINE constexpr int floor_div(int number, int by) { return (number < 0 ? number - by + 1 : number) / by; }

template <class I>
struct Place {
  I channel, x, y, z, plane;
};

// Axes beyond the rank have one item.
template <int Rank, bool HasChannels, class I>
POOL_DEVICE Place<I> locate(const Grid<I>& grid, I item) {
  Place<I> place{};
  if constexpr (HasChannels) place.channel = grid.channels.take(item);
  if constexpr (Rank >= 1) place.x = grid.width.take(item);
  if constexpr (Rank >= 2) place.y = grid.height.take(item);
  if constexpr (Rank >= 3) place.z = grid.depth.take(item);
  place.plane = item;
  return place;
}

// Makes the compiler keep a finished address and add 32-bit offsets to it, which takes one instruction.
// Otherwise it redoes the whole 64-bit sum for every access.
template <class T>
POOL_DEVICE T* settled(T* address) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

// N neighbouring elements, held and moved as whole words: the compiler would split a struct of
// narrow elements into narrow loads. The address must be aligned to the word.
template <class T, int N>
struct Pack {
  static constexpr int bytes = sizeof(T) * N;
  using Word =
      If<bytes == 1, uint8_t, If<bytes == 2, uint16_t, If<bytes == 4, uint32_t, If<bytes == 8, uint2, uint4>>>>;
  static constexpr int word_count = bytes / sizeof(Word);
  struct Elements {
    T at[N];
  };

  Word words[word_count];

  static POOL_DEVICE Pack load(const T* from) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < word_count; ++i) pack.words[i] = __ldg(reinterpret_cast<const Word*>(from) + i);
    return pack;
  }

  // `load` goes through the read-only cache, which is not for memory that the kernel also writes.
  static POOL_DEVICE Pack load_writable(const T* from) { return *reinterpret_cast<const Pack*>(from); }

  POOL_DEVICE void store(T* to) const {
#pragma unroll
    for (int i = 0; i < word_count; ++i) store_word(reinterpret_cast<Word*>(to) + i, words[i]);
  }

  static POOL_DEVICE Pack filled(T value) {
    Elements elements;
#pragma unroll
    for (int i = 0; i < N; ++i) elements.at[i] = value;
    return bit_cast<Pack>(elements);
  }

  // From N values, narrowed if they are wide.
  template <class V>
  static POOL_DEVICE Pack of(const V* values) {
#if __CUDA_ARCH__ >= 800
    // Converting two at once is one full-rate instruction, and needs no shuffling of halves.
    if constexpr (!is_same<T, Wide<T>> && !is_same<T, V>) {
      uint32_t pairs[(N + 1) / 2];
#pragma unroll
      for (int i = 0; i < N; i += 2) {
        const float low = values[i], high = values[N > 1 ? i + 1 : i];
        if constexpr (is_same<T, Half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pairs[i / 2]) : "f"(high), "f"(low));
        else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pairs[i / 2]) : "f"(high), "f"(low));
      }
      if constexpr (N == 1) return {uint16_t(pairs[0])};
      else return bit_cast<Pack>(pairs);
    }
#endif
    Elements elements;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (is_same<T, V>) elements.at[i] = values[i];
      else elements.at[i] = narrow<T>(Wide<T>(values[i]));
    }
    return bit_cast<Pack>(elements);
  }

  // The 32 bits that hold an element.
  POOL_DEVICE uint32_t word_of(int i) const {
    if constexpr (bytes < 4) return words[0];
    else return bit_cast<typename Pack<uint32_t, bytes / 4>::Elements>(*this).at[i * sizeof(T) / 4];
  }

  POOL_DEVICE Wide<T> operator[](int i) const {
    if constexpr (sizeof(T) < 4) {
      const uint32_t word = word_of(i);
      if constexpr (is_same<T, BFloat16>) return bit_cast<float>(i % 2 ? word & 0xffff0000u : word << 16);
      else if constexpr (sizeof(T) == 2) return widen(bit_cast<T>(uint16_t(word >> i % 2 * 16)));
      else return T(word >> i % 4 * 8);
    } else {
      return widen(bit_cast<Elements>(*this).at[i]);
    }
  }
};

// The value that the lane `from` holds.
template <class V>
POOL_DEVICE V shuffle(const V& value, int from) {
  auto words = bit_cast<typename Pack<uint32_t, sizeof(V) / 4>::Elements>(value);
#pragma unroll
  for (uint32_t& word : words.at) word = __shfl_sync(kAllLanes, word, from);
  return bit_cast<V>(words);
}

template <Positions Kind>
using PositionType = If<Kind == Positions::Indices, int64_t, uint8_t>;

}  // namespace pool
