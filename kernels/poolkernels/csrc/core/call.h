// What the torch ops hand to a backend. Arguments are checked, no tensor is empty, and results are
// allocated but not cleared. Pointers are aligned to their element and no further.
#pragma once

#include "core/window.h"

namespace pool {

struct ElementType {
  const char* name;  // as C++ spells it inside this namespace; bool travels as uint8_t
  int32_t bytes;
  bool floating;
};

enum class Pass : int32_t {
  MaxForward,   // input -> output, writing `positions` unless their kind is None
  MaxBackward,  // output gradient -> input gradient, reading `positions`
  MaxGather,    // input-shaped -> output-shaped, read at `positions`; 0 where no element won
  AvgForward,
  AvgBackward,
};

// How the windows would change with the input's size. A backend may build one kernel for all those sizes.
enum class Sizing : int32_t { Floor, Ceil, Adaptive };

// Only the forward passes see integers: MaxForward all of them, AvgForward int64_t.
struct PoolCall {
  Pass pass;
  ElementType type;
  Geometry geometry;
  Sizing sizing;
  Divisor divisor;
  Positions kind = Positions::None;
  const void* source = nullptr;
  void* result = nullptr;
  void* positions = nullptr;
};

inline constexpr int kMostDims = 25;

// maximum or minimum over operands of one type, already broadcast. Dimension 0 moves fastest.
// Forward: results[0] from sources {a, b}; it may be one of them.
// Backward, floats only: results {for a, for b} from sources {a, b, gradient}; either may be null.
struct ExtremumCall {
  ElementType type;
  bool minimum;
  bool backward;
  int32_t dims;  // at least 1
  int64_t sizes[kMostDims];
  const void* sources[3];
  void* results[2];
  int64_t source_strides[3][kMostDims];  // in elements; 0 where broadcast
  int64_t result_strides[kMostDims];     // shared by both results
};

// What a backend may ask of torch and of the builder.
class Host {
 public:
  // CPU: calls body(begin, end, data) over [0, count) on torch's threads, in ranges of at least `grain`.
  virtual void parallel_for(int64_t count, int64_t grain, void (*body)(int64_t, int64_t, const void*),
                            const void* data) = 0;
  virtual int threads() = 0;
  // CUDA: the current stream of the call's device, which is the current device.
  virtual void* stream() = 0;
  // Uninitialised memory on the call's device, 64-byte aligned, valid for this call.
  virtual void* scratch(int64_t bytes) = 0;
  // Builds a target of targets.py, or finds it in the cache. The path is valid until the next build.
  virtual const char* build(const char* target, const char* variant) = 0;

 protected:
  ~Host() = default;
};

}  // namespace pool

#ifndef __CUDACC__
// A backend library exports one or both of these, and reports a failure by throwing.
#define POOL_EXPORT extern "C" __attribute__((visibility("default")))
POOL_EXPORT void run_pool(const pool::PoolCall& call, pool::Host& host);
POOL_EXPORT void run_extremum(const pool::ExtremumCall& call, pool::Host& host);
#endif
