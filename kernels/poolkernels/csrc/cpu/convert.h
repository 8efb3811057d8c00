// Moves vectors between a tensor, in its own type, and registers, in lanes.
// Every conversion has a portable form; intrinsics stand in where compilers make a poor job of that.
#pragma once

#include "cpu/vector.h"

#if defined(__AVX2__) && defined(__F16C__) && POOL_VECTOR_BYTES == 32
#define POOL_AVX2
#elif defined(__AVX512F__) && POOL_VECTOR_BYTES == 64
#define POOL_AVX512
#elif defined(__aarch64__)
#define POOL_NEON
#endif

#if defined(POOL_AVX2) || defined(POOL_AVX512)
#include <immintrin.h>
#endif

namespace pool::cpu {

template <class T>
POOL_INLINE Ints load_integers(const T* from) {
#ifdef POOL_AVX2
  if constexpr (sizeof(Int) == 4 && is_same<T, int16_t>) return Ints(_mm256_cvtepi16_epi32(__m128i(read(from))));
  if constexpr (sizeof(Int) == 4 && is_same<T, uint8_t>) return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
  if constexpr (sizeof(Int) == 4 && is_same<T, int8_t>) return Ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
  if constexpr (sizeof(Int) == 8 && is_same<T, uint8_t>) return Ints(_mm256_cvtepu8_epi64(_mm_loadu_si32(from)));
#endif
  return __builtin_convertvector(read(from), Ints);
}

// The lanes must fit in T.
template <class T>
POOL_INLINE void store_integers(T* to, Ints lanes) {
#ifdef POOL_AVX2
  if constexpr (sizeof(T) != sizeof(Int)) {
    const __m128i low = _mm256_castsi256_si128(__m256i(lanes)), high = _mm256_extracti128_si256(__m256i(lanes), 1);
    if constexpr (sizeof(T) == 8) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_cvtepi32_epi64(low));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to) + 1, _mm256_cvtepi32_epi64(high));
    } else {
      __m128i packed = std::is_signed_v<T> ? _mm_packs_epi32(low, high) : _mm_packus_epi32(low, high);
      if constexpr (sizeof(Int) == 8) packed = _mm_packus_epi32(packed, packed);
      if constexpr (is_same<T, int8_t>) packed = _mm_packs_epi16(packed, packed);
      if constexpr (is_same<T, uint8_t>) packed = _mm_packus_epi16(packed, packed);
      __builtin_memcpy(to, &packed, kLanes * sizeof(T));
    }
    return;
  }
#endif
  const auto converted = __builtin_convertvector(lanes, Vector<T>);
  __builtin_memcpy(to, &converted, sizeof converted);
}

template <class T>
POOL_INLINE auto load(const T* from) {
  if constexpr (is_same<T, Lane>) {
    return read(from);
  } else if constexpr (is_same<T, BFloat16>) {
#ifdef POOL_AVX2
    // The broadcast is part of the load, so this is one instruction to a widening shift's two.
    const Ints bytes = lane_numbers() * 0x02020000 + 0x01008080;
    return Vec(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(__m128i(read(&from->bits))), __m256i(bytes)));
#else
    return Vec(load_integers(&from->bits) << 16);
#endif
  } else if constexpr (is_same<T, Half>) {
#if defined(POOL_AVX2)
    return Vec(_mm256_cvtph_ps(__m128i(read(&from->bits))));
#elif defined(POOL_AVX512)
    return Vec(_mm512_maskz_cvtph_ps(0xffff, __m256i(read(&from->bits))));
#elif defined(POOL_NEON)
    return __builtin_convertvector(Vector<__fp16>(read(&from->bits)), Vec);
#else
    Vec lanes{};
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = widen(from[lane]);
    return lanes;
#endif
  } else {
    return load_integers(from);
  }
}

// `widen`, by the hardware where it can.
template <class T>
POOL_INLINE Wide<T> widen_one(T value) {
#if defined(POOL_AVX2) || defined(POOL_AVX512)
  if constexpr (is_same<T, Half>) return _cvtsh_ss(value.bits);
#elif defined(POOL_NEON)
  if constexpr (is_same<T, Half>) return bit_cast<__fp16>(value);
#endif
  return widen(value);
}

// `Rounds` may be false when the lanes hold values of T, as maxima do.
template <bool Rounds>
POOL_INLINE Ints bfloat16_bits(auto lanes) {
  auto bits = Vector<std::make_unsigned_t<Int>>(lanes);
  // A NaN made from bfloat16 values has nothing in its low half, so rounding leaves it a NaN.
  if constexpr (Rounds) bits += 0x7fff + (bits >> 16 & 1);
  return Ints(bits >> 16);
}

template <bool Rounds, class T, class V>
POOL_INLINE void store(T* to, V lanes) {
  if constexpr (is_same<T, BFloat16>) {
    store_integers(&to->bits, bfloat16_bits<Rounds>(lanes));
  } else if constexpr (is_same<T, Half>) {
#if defined(POOL_AVX2)
    write(&to->bits, Vector<decltype(to->bits)>(_mm256_cvtps_ph(lanes, _MM_FROUND_TO_NEAREST_INT)));
#elif defined(POOL_AVX512)
    write(&to->bits, Vector<decltype(to->bits)>(_mm512_maskz_cvtps_ph(0xffff, lanes, _MM_FROUND_TO_NEAREST_INT)));
#elif defined(POOL_NEON)
    write(&to->bits, Vector<decltype(to->bits)>(__builtin_convertvector(lanes, Vector<__fp16>)));
#else
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = narrow<T>(lanes[lane]);
#endif
  } else if constexpr (is_floating<T>) {
    write(to, lanes);
  } else {
    store_integers(to, lanes);
  }
}

// Stores part(0), ..., part(Count - 1) side by side. Narrow types are packed a whole register at a time.
template <bool Rounds, int Count, class T>
POOL_INLINE void store_group(T* to, const auto& part) {
#ifdef POOL_AVX2
  if constexpr (is_same<T, BFloat16> && Count % 2 == 0) {
    unrolled<Count / 2>([&](auto i) POOL_LAMBDA {
      const auto bits = [&](int half) POOL_LAMBDA { return __m256i(bfloat16_bits<Rounds>(part(2 * i + half))); };
      const __m256i packed = _mm256_permute4x64_epi64(_mm256_packus_epi32(bits(0), bits(1)), 0b11'01'10'00);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to) + i, packed);
    });
    return;
  } else if constexpr (is_same<T, uint8_t> && sizeof(Int) == 4 && Count == 4) {
    const auto pair = [&](int i) POOL_LAMBDA { return _mm256_packus_epi32(__m256i(part(i)), __m256i(part(i + 1))); };
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm256_permutevar8x32_epi32(_mm256_packus_epi16(pair(0), pair(2)), order));
    return;
  }
#endif
  unrolled<Count>([&](auto i) POOL_LAMBDA { store<Rounds>(to + i * kLanes, part(i)); });
}

// A vector whose i-th 128 bits come from address(i).
template <class T, class Address>
POOL_INLINE Vector<T> read_blocks(const Address& address) {
#if defined(POOL_AVX2) || defined(POOL_AVX512)
  const auto block = [&](int i) POOL_LAMBDA { return _mm_loadu_ps(reinterpret_cast<const float*>(address(i))); };
#endif
#if defined(POOL_AVX2)
  return Vector<T>(_mm256_set_m128(block(1), block(0)));
#elif defined(POOL_AVX512)
  const __m512 half = _mm512_insertf32x4(_mm512_castps128_ps512(block(0)), block(1), 1);
  return Vector<T>(_mm512_insertf32x4(_mm512_insertf32x4(half, block(2), 2), block(3), 3));
#else
  T lanes[kLanes];
  for (int i = 0; i < kLanes / kBlockLanes; ++i) __builtin_memcpy(lanes + i * kBlockLanes, address(i), 16);
  return read(lanes);
#endif
}

// The first `count` lanes, and zeros. For the ends of tensors: it is slow.
template <class T>
[[gnu::noinline, gnu::cold]] auto load_some(const T* from, int64_t count) {
  T some[kLanes] = {};
  __builtin_memcpy(some, from, count * sizeof(T));
  return load(some);
}

// Loads as many lanes as there is room for.
template <class T>
POOL_INLINE auto load_within(const T* from, int64_t room) {
  return __builtin_expect(room >= kLanes, 1) ? load(from) : load_some(from, room);
}

template <bool Rounds, class T, class V>
[[gnu::noinline, gnu::cold]] void store_some(T* to, V lanes, int64_t count) {
  T all[kLanes];
  store<Rounds>(all, lanes);
  __builtin_memcpy(to, all, count * sizeof(T));
}

// Stores as many lanes as there is room for.
template <bool Rounds, class T, class V>
POOL_INLINE void store_within(T* to, V lanes, int64_t room) {
  if (__builtin_expect(room >= kLanes, 1)) store<Rounds>(to, lanes);
  else store_some<Rounds>(to, lanes, room);
}

}  // namespace pool::cpu
