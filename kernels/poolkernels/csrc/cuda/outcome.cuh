// What a thread that reduces one window at a time holds, and how it stores the answer.
#pragma once

#include "cuda/kernel.cuh"

namespace pool {

template <class T, Reduction R>
struct Outcome {
  using State = If<R == Reduction::Max, Winner<Wide<T>, int>, Wide<T>>;

  // This value changes neither a sum nor a winner.
  static POOL_DEVICE Wide<T> neutral() { return R == Reduction::Max ? lowest<T>() : Wide<T>(0); }

  static POOL_DEVICE State start(int position) {
    if constexpr (R == Reduction::Max) return {neutral(), position};
    else return neutral();
  }

  static POOL_DEVICE State with_later(State state, Wide<T> value, int position) {
    if constexpr (R == Reduction::Max) return in_order(state, State{value, position});
    else return state + value;
  }

  static POOL_DEVICE void store(const PoolParams<int>& params, int64_t at, State state, int64_t divisor) {
    const auto put = [&]<class Element>(Element* tensor, auto value) {
      Pack<Element, 1>::of(&value).store(tensor + at);
    };
    if constexpr (R == Reduction::Max) {
      put(static_cast<T*>(params.result), state.value);
      if (params.kind == Positions::Taps) put(static_cast<uint8_t*>(params.positions), state.position);
      if (params.kind == Positions::Indices) put(static_cast<int64_t*>(params.positions), state.position);
    } else {
      put(static_cast<T*>(params.result), average<Wide<T>>(state, divisor));
    }
  }
};

}  // namespace pool
