// Enough of CUDA C++ for a host compiler to build the kernels unchanged.
#pragma once

#include "emulation/machine.h"

static const Machine* machine;

#define __device__
#define __forceinline__ inline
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

// UBSan checks the address's alignment here, and ASan its bounds.
template <class T>
T __ldg(const T* address) {
  return *address;
}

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

inline void __syncthreads() { machine->sync_block(); }
inline void __syncwarp() { machine->sync_warp(); }
inline uint32_t __shfl_sync(unsigned, uint32_t value, int lane) { return machine->shuffle(value, lane); }

#define POOL_KERNEL(...)                                                   \
  extern "C" const int launch_bound = __VA_ARGS__::threads;                \
  extern "C" void run_thread(const Machine* running, const void* params) { \
    machine = running;                                                     \
    __VA_ARGS__::run(*static_cast<const __VA_ARGS__::Params*>(params));    \
  }
