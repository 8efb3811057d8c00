// The vector types of this library's element type, POOL_ELEMENT, and the shuffles that the kernels need.
// They are the compiler's own vector types, as wide as the target's registers, so one source serves
// SSE2, AVX2, AVX-512 and NEON. Defining POOL_VECTOR_BYTES tries another width on any machine.
#pragma once

#include <type_traits>
#include <utility>

#include "core/element.h"

#ifndef POOL_VECTOR_BYTES
#if defined(__AVX512F__)
#define POOL_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define POOL_VECTOR_BYTES 32
#else
#define POOL_VECTOR_BYTES 16
#endif
#endif

// A lambda that is not inlined passes its vectors through memory.
#define POOL_LAMBDA __attribute__((always_inline))
// For a loop of a few turns, where unrolling adds only set-up and build time.
#define POOL_SHORT_LOOP _Pragma("GCC unroll 1")

namespace pool::cpu {

using Element = POOL_ELEMENT;
// Narrow integers are widened too, so that a value and its position fill lanes of one size.
using Lane = std::conditional_t<sizeof(Wide<Element>) < 4, int32_t, Wide<Element>>;
using Int = std::conditional_t<sizeof(Lane) == 8, int64_t, int32_t>;

inline constexpr int64_t kLanes = POOL_VECTOR_BYTES / sizeof(Lane);
// Shuffles that stay inside 128 bits are the cheap ones.
inline constexpr int kBlockLanes = 16 / sizeof(Lane);

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(kLanes * sizeof(T)), aligned(1), may_alias));
};
template <class T>
using Vector = typename VectorOf<T>::type;
using Vec = Vector<Lane>;
using Ints = Vector<Int>;

POOL_INLINE constexpr int64_t whole_vectors(int64_t count) { return ceil_div(count, kLanes) * kLanes; }

template <class T>
POOL_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};
}

// Through memcpy, GCC would see integers, and carry both those and the floats round a loop.
template <class T>
POOL_INLINE Vector<T> read(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(from);
}

template <class T>
POOL_INLINE void write(T* to, Vector<T> vector) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(to) = vector;
}

// How far ahead of a stream to ask for memory. Kernels that work in phases leave the hardware's prefetcher behind.
inline constexpr int64_t kPrefetchBytes = 4096;

// The address may lie outside any tensor: a prefetch never faults.
POOL_INLINE void prefetch(const void* at, int64_t bytes = kPrefetchBytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + bytes));
}

// Prefetches once for each cache line of a group of vectors, of which this is the i-th.
template <class T>
POOL_INLINE void prefetch_group(const T* at, int i, int64_t bytes = kPrefetchBytes) {
  if (i * kLanes * sizeof(T) % 64 == 0) prefetch(at, bytes);
}

// 0, 1, 2, ...
POOL_INLINE Ints lane_numbers() {
  return
      []<int... I>(std::integer_sequence<int, I...>) { return Ints{I...}; }(std::make_integer_sequence<int, kLanes>{});
}

template <int Count>
using Fixed = std::integral_constant<int, Count>;

// Calls body(0), body(1), ... with constants, which keeps an array of vectors in registers.
template <int Count, class Body>
POOL_INLINE void unrolled(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>)
      POOL_LAMBDA { (body(Fixed<I>{}), ...); }(std::make_integer_sequence<int, Count>{});
}

// Lane i of the result is lane Pick{}(i) of a and b laid end to end.
template <class V, class Pick>
POOL_INLINE V shuffle(V a, V b, Pick) {
  return [&]<int... I>(std::integer_sequence<int, I...>) POOL_LAMBDA {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick{}(I)...);
#else
    return __builtin_shuffle(a, b, Ints{Pick{}(I)...});
#endif
  }(std::make_integer_sequence<int, kLanes>{});
}

// Lane i of the result is lane picks[i] of `vector`.
POOL_INLINE Vec permute(Vec vector, Ints picks) {
#ifdef __clang__
  Vec result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = vector[picks[lane] & (kLanes - 1)];
  return result;
#else
  return __builtin_shuffle(vector, picks);
#endif
}

// Every `Stride`-th element from `from` on, in the order that is cheapest. Work on them, then call `sort_strided`.
template <int Stride, class T>
POOL_INLINE Vector<T> read_strided(const T* from) {
  // As floats: x86 has these shuffles for floats alone.
  using Floats = Vector<std::conditional_t<sizeof(T) == 8, double, float>>;
  const auto part = [&](int i) POOL_LAMBDA { return Floats(read(from + i * kLanes)); };
  if constexpr (Stride == 1) {
    return read(from);
  } else if constexpr (Stride == 2) {
    return Vector<T>(shuffle(part(0), part(1), [](int i) {
      const int within = i % kBlockLanes * 2;
      return i / kBlockLanes * kBlockLanes + within % kBlockLanes + within / kBlockLanes * int(kLanes);
    }));
  } else {
    // Each wanted element lies in a different lane, so blends collect them.
    static_assert(Stride == 3);
    const Floats two = shuffle(part(0), part(1), [](int i) { return (i + kLanes) % 3 == 0 ? i + int(kLanes) : i; });
    return Vector<T>(shuffle(two, part(2), [](int i) { return (i + 2 * kLanes) % 3 == 0 ? i + int(kLanes) : i; }));
  }
}

// The same for any stride, lane by lane and in order.
template <class T>
POOL_INLINE Vector<T> read_every(const T* from, int64_t stride) {
  return [&]<int... I>(std::integer_sequence<int, I...>)
             POOL_LAMBDA { return Vector<T>{from[I * stride]...}; }(std::make_integer_sequence<int, kLanes>{});
}

template <int Stride, class V>
POOL_INLINE V sort_strided(V lanes) {
  return shuffle(lanes, lanes, [](int i) {
    const int half = kBlockLanes / 2, within = i % (kLanes / 2);
    if (Stride == 2) return within / half * kBlockLanes + within % half + i / int(kLanes / 2) * half;
    return i * Stride % int(kLanes);
  });
}

// Transposes a square of vectors; or, given only kBlockLanes vectors, each of their 128-bit squares.
// The rounds inside 128 bits interleave two rows, and the others swap blocks of `Size` lanes.
template <int Size = 1, class V, int Rows>
POOL_INLINE void transpose(V (&rows)[Rows]) {
  V next[Rows];
  unrolled<Rows>([&](auto constant) POOL_LAMBDA {
    constexpr int row = decltype(constant)::value;
    if constexpr (Size < kBlockLanes) {
      constexpr int half = kBlockLanes / 2, from = row / kBlockLanes * kBlockLanes + row % kBlockLanes / 2;
      next[row] = shuffle(rows[from], rows[from + half], [](int i) {
        return i / kBlockLanes * kBlockLanes + i % kBlockLanes / 2 + row % 2 * half + i % 2 * int(kLanes);
      });
    } else {
      next[row] = shuffle(rows[row & ~Size], rows[row | Size],
                          [](int i) { return (i & ~Size) + (row & Size) + (i & Size ? int(kLanes) : 0); });
    }
  });
  unrolled<Rows>([&](auto row) POOL_LAMBDA { rows[row] = next[row]; });
  if constexpr (2 * Size < Rows) transpose<2 * Size>(rows);
}

}  // namespace pool::cpu
