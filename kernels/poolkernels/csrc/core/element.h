// Element types, and the wider types that they are compared and added in. Shared by host and device.
#pragma once

#ifdef __CUDACC_RTC__
// NVRTC has no standard headers.
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;
using uintptr_t = uint64_t;
#define __builtin_memcpy memcpy
#else
#include <stdint.h>
#endif

#ifdef __CUDACC__
#define POOL_INLINE __host__ __device__ __forceinline__
#else
#define POOL_INLINE inline __attribute__((always_inline))
#endif

namespace pool {

// Own storage types keep torch's and CUDA's headers, and their compile time, out of every kernel.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class A, class B>
inline constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <class T>
struct Widened {
  using type = T;
};
template <>
struct Widened<Half> {
  using type = float;
};
template <>
struct Widened<BFloat16> {
  using type = float;
};
template <class T>
using Wide = typename Widened<T>::type;

template <class T>
inline constexpr bool is_floating = is_same<Wide<T>, float> || is_same<T, double>;

template <class To, class From>
POOL_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
POOL_INLINE T widen(T value) {
  return value;
}

POOL_INLINE float widen(BFloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

POOL_INLINE float widen(Half value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  const uint32_t magnitude = value.bits & 0x7fffu;
  const float unsigned_value = magnitude >= 0x7c00u  ? bit_cast<float>(magnitude << 13 | 0x7f800000u)
                               : magnitude >= 0x400u ? bit_cast<float>((magnitude << 13) + (112u << 23))
                                                     : float(magnitude) * 0x1p-24f;
  return value.bits & 0x8000u ? -unsigned_value : unsigned_value;
#endif
}

// Rounds to nearest, ties to even.
template <class T>
POOL_INLINE T narrow(Wide<T> value) {
  return value;
}

template <>
POOL_INLINE BFloat16 narrow<BFloat16>(float value) {
#if __CUDA_ARCH__ >= 800
  BFloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#else
  const uint32_t bits = bit_cast<uint32_t>(value);
  return {uint16_t(value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16)};
#endif
}

template <>
POOL_INLINE Half narrow<Half>(float value) {
#ifdef __CUDA_ARCH__
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#else
  const uint32_t sign = bit_cast<uint32_t>(value) >> 16 & 0x8000u;
  const uint32_t magnitude = bit_cast<uint32_t>(value) & 0x7fffffffu;
  if (magnitude >= (127u + 16) << 23) return {uint16_t(sign | (value != value ? 0x7e00u : 0x7c00u))};
  // Below 2^-14, adding 0.5 makes the hardware round to the subnormal step of 2^-24.
  if (magnitude < (127u - 14) << 23) return {uint16_t(sign | bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f))};
  return {uint16_t(sign | (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1)) >> 13)};
#endif
}

// Minus infinity, or the smallest integer.
template <class T>
POOL_INLINE Wide<T> lowest() {
  if constexpr (is_floating<T>) return bit_cast<float>(0xff800000u);
  else if constexpr (T(-1) > T(0)) return T(0);
  else return T(~uint64_t{0} << (8 * sizeof(T) - 1));
}

template <class I>
POOL_INLINE constexpr I smaller(I a, I b) {
  return b < a ? b : a;
}

template <class I>
POOL_INLINE constexpr I larger(I a, I b) {
  return b > a ? b : a;
}

// For a count of zero or more.
template <class I>
POOL_INLINE constexpr I ceil_div(I count, I step) {
  return (count + step - 1) / step;
}

}  // namespace pool
