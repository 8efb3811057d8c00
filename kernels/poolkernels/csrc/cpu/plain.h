// The plainest walk over a pooling problem: one element at a time.
#pragma once

#include "core/reducers.h"
#include "cpu/parallel.h"

namespace pool::cpu {

// Calls body(element, plane, z, y, x, channel) for every output element, or for every input element.
template <class Body>
void for_each_element(Host& host, const Geometry& g, int64_t Axis::*side, const Body& body) {
  const int64_t depth = g.depth.*side, height = g.height.*side, width = g.width.*side;
  parallel_for(host, g.planes * depth * height * width * g.channels, 4096, [&](int64_t begin, int64_t end) {
    for (int64_t element = begin; element < end; ++element) {
      const int64_t pixel = element / g.channels, row = pixel / width, slice = row / height;
      body(element, slice / depth, slice % depth, row % height, pixel % width, element % g.channels);
    }
  });
}

// Calls body(index, tap) for the real taps of a window, in scan order.
template <class Body>
void for_each_tap(const Geometry& g, int64_t z, int64_t y, int64_t x, const Body& body) {
  const auto d = g.depth.taps(z), h = g.height.taps(y), w = g.width.taps(x);
  for (int64_t i = 0; i < d.count; ++i)
    for (int64_t j = 0; j < h.count; ++j)
      for (int64_t k = 0; k < w.count; ++k)
        body(g.index(d.first + i * g.depth.dilation, h.first + j * g.height.dilation, w.first + k * g.width.dilation),
             g.tap(d.skipped + i, h.skipped + j, w.skipped + k));
}

// Calls body(pixel, z, y, x) for the windows that reach over an input pixel.
template <class Body>
void for_each_window(const Geometry& g, int64_t z, int64_t y, int64_t x, const Body& body) {
  const auto d = g.depth.covering(z), h = g.height.covering(y), w = g.width.covering(x);
  for (int64_t i = d.begin; i < d.end; ++i)
    for (int64_t j = h.begin; j < h.end; ++j)
      for (int64_t k = w.begin; k < w.end; ++k) body((i * g.height.output + j) * g.width.output + k, i, j, k);
}

}  // namespace pool::cpu
