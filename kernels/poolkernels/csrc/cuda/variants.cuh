// One kernel that holds several variants, so that inputs of other sizes need no other build.
#pragma once

#include "cuda/kernel.cuh"

namespace pool {

// Every thread of a launch runs the one variant that the launch code names. The kernel needs the registers of the
// greediest variant, and the shared memory of all.
template <class First, class... Others>
struct OneOf {
  using Params = typename First::Params;
  static constexpr int threads = First::threads;

  static POOL_DEVICE void run(const Params& params, int number = 0) {
    if constexpr (sizeof...(Others) > 0) {
      if (params.variant != number) return OneOf<Others...>::run(params, number + 1);
    }
    First::run(params);
  }
};

}  // namespace pool
