// Stores that go past the cache. A result too large to stay there would be read in only to be overwritten, and would
// push the inputs out. Where the target has no such stores, no result counts as that large.
#pragma once

#include <initializer_list>

#include "cpu/convert.h"

namespace pool::cpu {

inline constexpr int64_t kLineBytes = 64, kLineElements = kLineBytes / sizeof(Element);
// From these sizes on, streaming was faster beside a last cache of 32 MB: of a result, and of all that a call moves.
inline constexpr int64_t kLargeResult = (16 << 20) / sizeof(Element), kLargeCall = (26 << 20) / sizeof(Element);

POOL_INLINE bool is_worth_streaming([[maybe_unused]] int64_t written, [[maybe_unused]] int64_t read) {
#if defined(POOL_AVX2) || defined(POOL_AVX512)
  return written >= kLargeResult || (written + read >= kLargeCall && 2 * written >= read);
#else
  return false;
#endif
}

POOL_INLINE bool starts_a_line(const void* at) { return reinterpret_cast<uintptr_t>(at) % kLineBytes == 0; }

// `to` must start a line.
POOL_INLINE void stream_line(void* to, const void* from) {
#if defined(POOL_AVX2)
  for (const int half : {0, 1})
    _mm256_stream_si256(static_cast<__m256i*>(to) + half, _mm256_loadu_si256(static_cast<const __m256i*>(from) + half));
#elif defined(POOL_AVX512)
  _mm512_stream_si512(static_cast<__m512i*>(to), _mm512_loadu_si512(from));
#else
  __builtin_memcpy(to, from, kLineBytes);
#endif
}

// `store_group` for vectors that make up whole lines.
template <bool Rounds, int Count>
POOL_INLINE void stream_group(Element* to, const auto& part) {
  Element lines[Count * kLanes];
  store_group<Rounds, Count>(lines, part);
  unrolled<Count * kLanes / kLineElements>(
      [&](auto i) POOL_LAMBDA { stream_line(to + i * kLineElements, lines + i * kLineElements); });
}

// A thread that has streamed calls this before others read its results.
POOL_INLINE void end_streaming() {
#if defined(POOL_AVX2) || defined(POOL_AVX512)
  _mm_sfence();
#endif
}

[[gnu::noinline]] inline void stream(Element* to, const Element* from, int64_t count) {
  int64_t at = smaller<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLineBytes / sizeof(Element), count);
  __builtin_memcpy(to, from, at * sizeof(Element));
  for (; at + kLineElements <= count; at += kLineElements) stream_line(to + at, from + at);
  __builtin_memcpy(to + at, from + at, (count - at) * sizeof(Element));
}

}  // namespace pool::cpu
