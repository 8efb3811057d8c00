// Enough of CUDA C++ for a host compiler to build the kernels unchanged.
#pragma once

#include "emulation/machine.h"

static const Machine* machine;

#define __device__
// Blocks run one after another, so they can share it.
#define __shared__ static
#define blockIdx machine->block
#define threadIdx machine->thread

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

#ifdef POOL_COUNT_TRAFFIC
// Fully inlined and unrolled, a kernel has a call here for each instruction that nvcc would give it.
#define __forceinline__ inline __attribute__((always_inline))
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

// The compiler drops a pure call whose result is not used, as nvcc drops such a load.
template <class T>
__attribute__((pure, noipa)) T __ldg(const T* address) {
  machine->note_access(__builtin_return_address(0), address, sizeof(T), false);
  return {};
}

template <class T>
__attribute__((noipa)) void store_word(T* address, T word) {
  const bool is_shared = uintptr_t(address) >= uintptr_t(__ehdr_start) && uintptr_t(address) < uintptr_t(_end);
  if (is_shared) *address = word;
  else machine->note_access(__builtin_return_address(0), address, sizeof(T), true);
}
#else
#define __forceinline__ inline

// UBSan checks the address's alignment here, and ASan its bounds.
template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
void store_word(T* address, T word) {
  *address = word;
}
#endif

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (int byte = 0; byte < 4; ++byte) {
    result |= uint32_t(uint8_t((uint64_t{high} << 32 | low) >> 8 * (selectors >> 4 * byte & 7))) << 8 * byte;
  }
  return result;
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) << shift % 32 >> 32;
}

inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

inline void __syncthreads() { machine->sync_block(); }
inline void __syncwarp() { machine->sync_warp(); }
inline uint32_t __shfl_sync(unsigned, uint32_t value, int lane) { return machine->shuffle(value, lane); }

// Prints each variant of a kernel when it first runs, so that a test can tell that all were tried.
inline void announce(const char* kernel, const auto& params) {
#ifndef POOL_COUNT_TRAFFIC
  static bool announced[16];
  int variant = 0;
  if constexpr (requires { params.variant; }) variant = params.variant;
  if (!announced[variant]) __builtin_printf("\nran variant %d of %s\n", variant, kernel);
  announced[variant] = true;
#endif
}

#define POOL_KERNEL(...)                                                   \
  extern "C" const int launch_bound = __VA_ARGS__::threads;                \
  extern "C" void run_thread(const Machine* running, const void* params) { \
    machine = running;                                                     \
    const auto& own = *static_cast<const __VA_ARGS__::Params*>(params);    \
    announce(#__VA_ARGS__, own);                                           \
    __VA_ARGS__::run(own);                                                 \
  }
