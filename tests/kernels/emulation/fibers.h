// Runs a kernel's blocks on the host, with one fiber for each CUDA thread. A warp runs as far ahead of the others
// as its barriers allow.
#pragma once

#include <dlfcn.h>
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>

#include "cuda/launch.h"
#include "emulation/machine.h"

#ifndef __SANITIZE_ADDRESS__
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

namespace {

constexpr int kMostThreads = 1024, kMostGridY = 65535;
constexpr size_t kStackBytes = 192 << 10;

enum class State { AtWarpBarrier, AtBlockBarrier, Done };

struct Fiber {
  ucontext_t context;
  void* resume[5];
  std::unique_ptr<char[]> stack;
  State state;
  uint32_t offered;
};

Fiber fibers[kMostThreads];
void* scheduler[5];
const void* scheduler_stack;
size_t scheduler_stack_bytes;
void (*run_thread)(const Machine*, const void*);
const void* launch_params;
extern Machine machine;

// swapcontext makes a system call and has ASan clear the whole stack, which is a hundred times slower.
__attribute__((noinline, no_sanitize("address"))) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noinline, no_sanitize("address"))) void wait(State state) {
  Fiber& own = fibers[machine.thread.x];
  own.state = state;
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, scheduler_stack, scheduler_stack_bytes);
  if (!__builtin_setjmp(own.resume)) jump(scheduler);
  __sanitizer_finish_switch_fiber(fake_stack, &scheduler_stack, &scheduler_stack_bytes);
}

void fiber_main() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
  for (;; wait(State::Done)) run_thread(&machine, launch_params);
}

__attribute__((noinline, no_sanitize("address"))) void resume(int thread) {
  Fiber& fiber = fibers[thread];
  machine.thread.x = thread;
  const bool is_new = !fiber.stack;
  if (is_new) {
    fiber.stack.reset(new char[kStackBytes]);
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
    makecontext(&fiber.context, fiber_main, 0);
  }
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, fiber.stack.get(), kStackBytes);
  if (!__builtin_setjmp(scheduler)) is_new ? void(setcontext(&fiber.context)) : jump(fiber.resume);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

uint32_t shuffle(uint32_t value, int from_lane) {
  const int thread = machine.thread.x;
  fibers[thread].offered = value;
  wait(State::AtWarpBarrier);
  value = fibers[thread - thread % pool::kWarp + from_lane % pool::kWarp].offered;
  wait(State::AtWarpBarrier);
  return value;
}

Machine machine{{}, {}, [] { wait(State::AtBlockBarrier); }, [] { wait(State::AtWarpBarrier); }, shuffle};

void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(std::string("emulated CUDA: ") + rule);
}

// Whether these threads wait at a barrier of this kind, which must then hold all of them.
bool meet(int first, int count, State barrier) {
  const auto waiting = std::ranges::count(std::span(fibers + first, count), barrier, &Fiber::state);
  require(waiting == 0 || waiting == count, "only some threads reached a barrier");
  return waiting != 0;
}

void run_block(int threads, bool reversed) {
  const auto ordered = [&](int64_t at, int64_t count) { return reversed ? count - 1 - at : at; };
  do {
    for (int warp = 0; warp < threads / pool::kWarp; ++warp) {
      const int first = ordered(warp, threads / pool::kWarp) * pool::kWarp;
      do {
        for (int lane = 0; lane < pool::kWarp; ++lane) resume(first + ordered(lane, pool::kWarp));
      } while (meet(first, pool::kWarp, State::AtWarpBarrier));
    }
  } while (meet(0, threads, State::AtBlockBarrier));
}

// Builds the kernel, checks the launch, and makes it the one that `run_block` runs.
void prepare(pool::Host& host, const pool::Launch& launch, const void* params) {
  static std::map<std::string, void*> libraries;
  void*& library = libraries[launch.kernel];
  if (!library)
    library = dlopen(host.build((std::string("kernel ") + launch.source).c_str(), launch.kernel.c_str()), RTLD_NOW);
  if (!library) throw std::runtime_error(dlerror());
  require(launch.blocks >= 1 && launch.blocks <= INT32_MAX, "the grid's x is out of range");
  require(launch.parts >= 1 && launch.parts <= kMostGridY, "the grid's y is out of range");
  require(launch.threads <= kMostThreads && launch.threads % pool::kWarp == 0,
          "a block must be whole warps, at most 32");
  require(launch.threads == *static_cast<const int*>(dlsym(library, "launch_bound")),
          "the kernel expects other blocks");
  run_thread = reinterpret_cast<decltype(run_thread)>(dlsym(library, "run_thread"));
  launch_params = params;
}

}  // namespace
