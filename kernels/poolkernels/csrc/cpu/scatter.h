// The backward pass of any max pool, at one addition for each output, whatever the window's size.
// A task owns a piece of the input gradient that stays in the cache: it clears the piece, visits the windows that
// reach into it, and adds each one's gradient at its winner. No two tasks write one element, and each element gets its
// terms in scan order, so the bits depend neither on the pieces nor on the threads.
// A position outside the piece, as any invalid one is, is passed over.
#pragma once

#include <optional>

#include "cpu/convert.h"
#include "cpu/parallel.h"

namespace pool::cpu {

// Adds in `Sum`; if that is the element type, right in the result. Windows that are `Apart` need no addition.
template <class Sum, bool Apart = false>
class Scatter {
 public:
  explicit Scatter(const PoolCall& call)
      : call_(call),
        g_(call.geometry),
        streams_(is_worth_streaming(g_.planes * g_.input_pixels() * g_.channels,
                                    g_.planes * g_.output_pixels() * g_.channels)) {
    if (call.kind != Positions::Taps) return;
    // Unsigned, because the offset of a tap that never lies in the input may overflow.
    uint64_t* offset = tap_offsets_;
    for (uint64_t z = 0; z < uint64_t(g_.depth.kernel); ++z)
      for (uint64_t y = 0; y < uint64_t(g_.height.kernel); ++y)
        for (uint64_t x = 0; x < uint64_t(g_.width.kernel); ++x)
          *offset++ = cell_of(z * g_.depth.dilation, y * g_.height.dilation, x * g_.width.dilation);
    while (offset < tap_offsets_ + kMostByteTaps) *offset++ = kNowhere;
  }

  void run(Host& host) const {
    const int64_t plane_cells = larger(g_.input_pixels(), g_.output_pixels()) * g_.channels;
    if (plane_cells <= kCellsPerPiece) run_by_planes(host, smaller(kCellsPerPiece / plane_cells, g_.planes));
    else run_by_rows(host, pixels_per_piece(host.threads()));
  }

 private:
  static constexpr bool kInPlace = is_same<Sum, Element>;
  static constexpr int64_t kCellsPerPiece = 4096, kMostCells = 1 << 20;
  static constexpr uint64_t kNowhere = uint64_t{1} << 62;

  // The pixels [first_pixel, first_pixel + pixels) of one plane, or all those of several.
  struct Piece {
    int64_t first_pixel, pixels;
    int64_t first_cell, cells;
  };

  uint64_t cell_of(uint64_t z, uint64_t y, uint64_t x) const {
    return ((z * g_.height.input + y) * g_.width.input + x) * g_.channels;
  }

  // The cell that a window's position counts from. An empty window names a tap in the padding, whose offset may be
  // that of a real pixel, so it is sent nowhere.
  uint64_t corner(const Axis& axis, int64_t window, uint64_t step) const {
    if (call_.kind == Positions::Indices) return 0;
    return axis.dilation > axis.input && axis.taps(window).count == 0 ? kNowhere : axis.start(window) * step;
  }
  uint64_t row_corner(int64_t z, int64_t y) const {
    return corner(g_.depth, z, cell_of(1, 0, 0)) + corner(g_.height, y, cell_of(0, 1, 0));
  }

  // Lists the corner of each element of the windows `xs`, and returns the end of the list.
  uint64_t* list_corners(uint64_t* list, uint64_t row, Windows<int64_t> xs) const {
    for (int64_t x = xs.begin; x < xs.end; ++x) {
      const uint64_t window = row + corner(g_.width, x, g_.channels);
      for (int64_t channel = 0; channel < g_.channels; ++channel) *list++ = window + channel;
    }
    return list;
  }

  // Small planes: a piece is several of them, and one run of outputs.
  void run_by_planes(Host& host, int64_t planes) const {
    const int64_t inputs = g_.input_pixels() * g_.channels, outputs = g_.output_pixels() * g_.channels;
    const Buffer<uint64_t> corners(planes * outputs);
    uint64_t* list = corners.data();
    for (int64_t z = 0; z < g_.depth.output; ++z)
      for (int64_t y = 0; y < g_.height.output; ++y) list = list_corners(list, row_corner(z, y), {0, g_.width.output});
    for (int64_t at = outputs; at < planes * outputs; ++at) corners[at] = corners[at - outputs] + inputs;
    parallel_for(host, g_.planes, inputs + 4 * outputs, [&](int64_t plane, int64_t end) {
      const Buffer<Sum> scratch(kInPlace && !streams_ ? 0 : planes * inputs + kLanes);
      for (; plane < end; plane += planes) {
        const int64_t count = smaller(planes, end - plane);
        const Piece piece{0, g_.input_pixels(), plane * inputs, count * inputs};
        with_sums(piece, scratch,
                  [&](Sum* sums) { add_run(piece, sums, plane * outputs, count * outputs, 0, corners.data()); });
      }
    });
  }

  // Whole steps of the outermost axis. Neighbouring pieces visit the windows they share, so where windows are many a
  // piece is several of them long.
  int64_t pixels_per_piece(int threads) const {
    const int64_t pixels = g_.input_pixels(), most = larger<int64_t>(kMostCells / g_.channels, 1);
    const Axis& axis = g_.depth.input > 1 ? g_.depth : g_.height.input > 1 ? g_.height : g_.width;
    const int64_t slab = pixels / axis.input, stride = smaller(axis.stride, axis.input);
    const int64_t span = smaller((axis.kernel - 1) * axis.dilation + 1, axis.input);
    const bool apart = !axis.adaptive && span <= stride && axis.padding == 0;
    const double spans = smaller(64.0 * g_.output_pixels() / pixels, 16.0);
    const int64_t cells = larger(kCellsPerPiece, smaller(64 * g_.channels, 8 * kCellsPerPiece));
    const int64_t wanted = larger(cells / (slab * g_.channels), apart ? 1 : 1 + int64_t(spans * span));
    const int64_t even = ceil_div(ceil_div(axis.input, ceil_div(axis.input, wanted)), stride) * stride;
    const int64_t slabs = smaller(even, ceil_div(axis.input, ceil_div<int64_t>(threads, g_.planes)));
    return smaller(slabs * slab, most < slab ? most : most / slab * slab);
  }

  // The windows that reach over the positions [first, last] of an axis, which may wrap round it.
  static Windows<int64_t> over(const Axis& axis, int64_t first, int64_t last) {
    if (first / axis.input != last / axis.input) return {0, axis.output};
    const int64_t end = axis.covering(last % axis.input).end;
    return {smaller(axis.covering(first % axis.input).begin, end), end};
  }

  // Large planes: a piece is part of one, and each row of outputs is a run.
  void run_by_rows(Host& host, int64_t most_pixels) const {
    const int64_t pixels = g_.input_pixels(), channels = g_.channels, pieces = ceil_div(pixels, most_pixels);
    const int64_t width = g_.width.input, slice = g_.height.input * width;
    const int64_t cost = (most_pixels + 4 * g_.output_pixels() / pieces) * channels;
    // Pieces of rows go plane by plane, as they share their list of corners.
    const bool plane_inner = most_pixels < width;
    parallel_for(host, g_.planes * pieces, cost, [&](int64_t task, int64_t end) {
      const Buffer<Sum> scratch(kInPlace && !streams_ ? 0 : most_pixels * channels + kLanes);
      std::optional<Buffer<uint64_t>> corners;
      Windows<int64_t> listed{-1, -1};
      for (; task < end; ++task) {
        const int64_t plane = plane_inner ? task % g_.planes : task / pieces;
        const int64_t first = (plane_inner ? task / g_.planes : task % pieces) * most_pixels;
        const int64_t count = smaller(most_pixels, pixels - first), last = first + count - 1;
        const auto zs = over(g_.depth, first / slice, last / slice), ys = over(g_.height, first / width, last / width);
        const auto xs = over(g_.width, first, last);
        const int64_t run = (xs.end - xs.begin) * channels;
        if (xs.begin != listed.begin || xs.end != listed.end) list_corners(corners.emplace(run).data(), 0, listed = xs);
        const Piece piece{first, count, (plane * pixels + first) * channels, count * channels};
        with_sums(piece, scratch, [&](Sum* sums) {
          for (int64_t z = zs.begin; z < zs.end; ++z) {
            for (int64_t y = ys.begin; y < ys.end; ++y) {
              const int64_t row = (plane * g_.depth.output + z) * g_.height.output + y;
              add_run(piece, sums, (row * g_.width.output + xs.begin) * channels, run, row_corner(z, y),
                      corners->data());
            }
          }
        });
      }
    });
  }

  // Calls add(sums) on cleared sums, and leaves them in the result.
  void with_sums(const Piece& piece, const Buffer<Sum>& scratch, const auto& add) const {
    Element* const result = static_cast<Element*>(call_.result) + piece.first_cell;
    const int64_t cells = piece.cells;
    if constexpr (kInPlace) {
      Sum* const sums = streams_ ? scratch.data() : result;
      __builtin_memset(sums, 0, cells * sizeof(Sum));
      add(sums);
      if (streams_) stream(result, sums, cells);
    } else {
      Sum* const sums = scratch.data();
      __builtin_memset(sums, 0, whole_vectors(cells) * sizeof(Sum));
      add(sums);
#pragma GCC unroll 2
      for (int64_t at = 0; at < cells; at += kLanes) {
        Vector<Sum> lanes;
        __builtin_memcpy(&lanes, sums + at, sizeof lanes);
        store_within<true>(result + at, __builtin_convertvector(lanes, Vec), cells - at);
      }
    }
  }

  // Adds the gradients of `count` outputs from `first` on. Output i has its corner at row + corners[i].
  POOL_INLINE void add_run(const Piece& piece, Sum* sums, int64_t first, int64_t count, uint64_t row,
                           const uint64_t* corners) const {
    const Element* gradients = static_cast<const Element*>(call_.source) + first;
    const uint64_t channels = g_.channels, first_pixel = piece.first_pixel, pixels = piece.pixels;
    if (call_.kind == Positions::Taps) {
      const uint8_t* taps = static_cast<const uint8_t*>(call_.positions) + first;
      const uint64_t base = row - first_pixel * channels, *offsets = tap_offsets_;
      add_at(sums, piece.cells, gradients, count, [=](int64_t i) { return base + corners[i] + offsets[taps[i]]; });
    } else {
      const uint64_t* indices = static_cast<const uint64_t*>(call_.positions) + first;
      add_at(sums, piece.cells, gradients, count, [=](int64_t i) {
        return indices[i] - first_pixel < pixels ? corners[i] + (indices[i] - first_pixel) * channels : kNowhere;
      });
    }
  }

  template <class CellOf>
  [[gnu::noinline]] static void add_at(Sum* sums, uint64_t cells, const Element* gradients, int64_t count,
                                       CellOf cell_of) {
    const auto add = [&](uint64_t cell, int64_t i) POOL_LAMBDA {
      if (__builtin_expect(cell >= cells, 0)) return;
      if constexpr (Apart) sums[cell] = gradients[i];
      else sums[cell] += widen_one(gradients[i]);
    };
    // Many processors hold a load back until all earlier stores have their addresses, so these are worked out first.
    constexpr int kAhead = 8;
    int64_t at = 0;
    for (; at + kAhead <= count; at += kAhead) {
      uint64_t ahead[kAhead];
      unrolled<kAhead>([&](auto i) POOL_LAMBDA { ahead[i] = cell_of(at + i); });
      unrolled<kAhead>([&](auto i) POOL_LAMBDA { add(ahead[i], at + i); });
    }
    POOL_SHORT_LOOP
    for (; at < count; ++at) add(cell_of(at), at);
  }

  const PoolCall& call_;
  const Geometry& g_;
  const bool streams_;
  uint64_t tap_offsets_[kMostByteTaps];  // from a window's corner
};

}  // namespace pool::cpu
