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
  // Only where traffic is counted. `site` tells the instructions of a kernel apart.
  void (*note_access)(const void* site, const void* address, int bytes, bool is_store);
};
