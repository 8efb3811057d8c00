// The tie, NaN and averaging rules of every op. Shared by host and device.
// The templates over V take scalars and the compiler's vector types alike.
#pragma once

#include "core/window.h"

namespace pool {

// Whether a later tap replaces the best so far: the first maximum wins, and so does the last NaN.
// fmax would drop NaN and reorder -0.0 and 0.0. The rule is associative, so a window may be
// reduced in pieces or axis by axis (width first), as long as the pieces keep their order.
template <class V>
POOL_INLINE auto takes_over(V best, V later) {
  return (later > best) | (later != later);
}

template <class V>
POOL_INLINE V maximum(V best, V later) {
  return takes_over(best, later) ? later : best;
}

template <class V>
POOL_INLINE V minimum(V best, V later) {
  return (later < best) | (later != later) ? later : best;
}

// What the first input of maximum(own, other) gets of a gradient; for minimum, swap the two.
// It selects, because a mask times an infinite gradient would give the loser NaN.
template <class V>
POOL_INLINE V gradient_share(V gradient, V own, V other) {
  const V half = gradient / 2, unless_lost = own == other ? half : gradient;
  return own < other ? V{} : unless_lost;
}

// A maximum and where it was. Positions grow in scan order.
template <class V, class I>
struct Winner {
  V value;
  I position;
};

template <class V, class I>
POOL_INLINE Winner<V, I> in_order(Winner<V, I> best, Winner<V, I> later) {
  const auto replaced = takes_over(best.value, later.value);
  return {replaced ? later.value : best.value, replaced ? later.position : best.position};
}

// For pieces of a window that were scanned side by side.
template <class V, class I>
POOL_INLINE Winner<V, I> in_any_order(Winner<V, I> a, Winner<V, I> b) {
  return a.position <= b.position ? in_order(a, b) : in_order(b, a);
}

// Integers round toward zero.
template <class T>
POOL_INLINE T average(Wide<T> sum, int64_t divisor) {
  if constexpr (!is_floating<T>) {
    // Dividing the lowest integer by -1 would end the process; negating it wraps round, as sums do.
    if (divisor == -1) return T(0 - uint64_t(sum));
  }
  return narrow<T>(sum / Wide<T>(divisor));
}

}  // namespace pool
