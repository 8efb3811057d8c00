// Reads a tensor at a max pool's winners: its double backward and its forward derivative.
#pragma once

#include "core/window.h"

namespace pool {

// The value for one output element, counted in memory order.
template <class T>
POOL_INLINE T gather_at_winner(const Geometry& geometry, const T* source, Positions kind, const void* positions,
                               int64_t element) {
  const int64_t pixel = element / geometry.channels;
  const int64_t row = pixel / geometry.width.output;
  const int64_t slice = row / geometry.height.output;
  const int64_t index = kind == Positions::Indices
                            ? static_cast<const int64_t*>(positions)[element]
                            : geometry.index_of_tap(static_cast<const uint8_t*>(positions)[element],
                                                    slice % geometry.depth.output, row % geometry.height.output,
                                                    pixel % geometry.width.output);
  if (index < 0 || index >= geometry.input_pixels()) return T{};
  const int64_t plane = slice / geometry.depth.output;
  return source[(plane * geometry.input_pixels() + index) * geometry.channels + element % geometry.channels];
}

}  // namespace pool
