// What an emulated kernel sees of the emulator.
#pragma once

#include <stdint.h>

struct Coordinates {
  unsigned x, y;
};

struct Machine {
  Coordinates block, thread;
  void (*sync_block)();
  void (*sync_warp)();
  uint32_t (*shuffle)(uint32_t value, int from_lane);
};
