// Two 16-bit floats in one register, compared with one instruction, under the rules of core/reducers.h.
#pragma once

#include "cuda/kernel.cuh"

namespace pool {

// bfloat16 got that instruction in sm_90.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
template <class T>
inline constexpr bool compares_in_pairs = is_same<T, Half>;
#else
template <class T>
inline constexpr bool compares_in_pairs = is_same<T, Half> || is_same<T, BFloat16>;
#endif

// A comparison gives 16 set bits for each half in which it holds.
#ifdef __CUDA_ARCH__
#define POOL_COMPARE_PAIRS(op, instruction)                                                                            \
  uint32_t mask;                                                                                                       \
  if constexpr (is_same<T, Half>) asm(instruction ".u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(bits), "r"(other.bits)); \
  else asm(instruction ".u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(bits), "r"(other.bits));                           \
  return mask
#else
#define POOL_COMPARE_PAIRS(op, instruction)                       \
  return (widen(half(0)) op widen(other.half(0)) ? 0xffffu : 0) | \
         (widen(half(1)) op widen(other.half(1)) ? 0xffff0000u : 0)
#endif

template <class T>
struct Pair {
  uint32_t bits;

  // Joins one half, 0 or 1, of each of two words.
  static POOL_DEVICE Pair of_halves(uint32_t low, int low_half, uint32_t high, int high_half) {
    return {__byte_perm(low, high, (low_half ? 0x32 : 0x10) | (high_half ? 0x7600 : 0x5400))};
  }

  POOL_INLINE T half(int lane) const { return {uint16_t(bits >> 16 * lane)}; }
  POOL_INLINE uint32_t operator>(Pair other) const { POOL_COMPARE_PAIRS(>, "set.gt"); }
  POOL_INLINE uint32_t operator!=(Pair other) const { POOL_COMPARE_PAIRS(!=, "set.neu"); }
};

POOL_DEVICE uint32_t blend(uint32_t mask, uint32_t where_set, uint32_t elsewhere) {
#ifdef __CUDA_ARCH__
  // The compiler spends two instructions on this when it sees the constants.
  asm("lop3.b32 %0, %1, %2, %0, 0xca;" : "+r"(elsewhere) : "r"(mask), "r"(where_set));
  return elsewhere;
#else
  return (where_set & mask) | (elsewhere & ~mask);
#endif
}

template <class T>
POOL_DEVICE Pair<T> maximum(Pair<T> best, Pair<T> later) {
  return {blend(takes_over(best, later), later.bits, best.bits)};
}

// Each half of the position belongs to that half of the value.
template <class T>
POOL_DEVICE Winner<Pair<T>, uint32_t> in_order(Winner<Pair<T>, uint32_t> best, Winner<Pair<T>, uint32_t> later) {
  return {maximum(best.value, later.value), blend(takes_over(best.value, later.value), later.position, best.position)};
}

}  // namespace pool
