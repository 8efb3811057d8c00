// Stands in for cuda/runtime.cpp: runs a kernel on the host. The order of threads and blocks flips from launch
// to launch and from block to block, so that a missing barrier gives a wrong result.
#include "emulation/fibers.h"

void pool::start(Host& host, const Launch& launch, const void* params) {
  prepare(host, launch, params);
  static int launches = 0;
  const bool reversed = ++launches % 2;
  const int64_t blocks = launch.blocks * launch.parts;
  for (int64_t at = 0; at < blocks; ++at) {
    const int64_t block = reversed ? blocks - 1 - at : at;
    machine.block = {unsigned(block % launch.blocks), unsigned(block / launch.blocks)};
    run_block(launch.threads, reversed != at % 2);
  }
}
