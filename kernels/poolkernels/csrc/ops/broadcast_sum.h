// Sums a gradient over its broadcast dimensions. That is a global average pool with a divisor of 1,
// so it runs on the pooling kernels and inherits their derivatives.
#pragma once

#include <algorithm>

#include "ops/derivative.h"

namespace pool {

inline Tensor broadcast_sum(const Tensor& gradient, Sizes shape) {
  const Sizes full = gradient.sym_sizes();
  if (std::ranges::equal(full, shape, surely_equal)) return gradient;
  if (surely_equal(gradient.sym_numel(), 0)) return gradient.new_zeros_symint(shape);
  c10::SymDimVector kept(full.size() - shape.size(), 1);
  kept.append(shape.begin(), shape.end());
  const auto is_summed = [&](int64_t dim) { return !surely_equal(kept[dim], full[dim]); };

  // Runs of dimensions, fastest first, fill the slots of a channels-last 3d pool. Odd slots are summed.
  enum { Channels, Width, Height, Depth, Planes };
  c10::DimVector order = stride_order(gradient, full);
  const auto fill_slots = [&] {
    c10::SymDimVector slots(1, 1);
    for (const int64_t dim : order) {
      if (surely_equal(full[dim], 1)) continue;
      if (is_summed(dim) == (slots.size() % 2 == 1)) slots.push_back(1);
      slots.back() *= full[dim];
    }
    return slots;
  };
  c10::SymDimVector slots = fill_slots();
  if (slots.size() == 1) return gradient.reshape_symint(shape);
  if (slots.size() > Planes + 1) {
    std::stable_partition(order.begin(), order.end(), is_summed);
    slots = fill_slots();
  }
  const bool has_depth = slots.size() > Depth;
  slots.resize(Planes + 1, 1);
  if (!has_depth) std::swap(slots[Height], slots[Planes]);

  std::reverse(order.begin(), order.end());
  c10::SymDimVector ordered_kept;
  c10::DimVector restore(order.size());
  for (const int64_t dim : order) {
    restore[dim] = ordered_kept.size();
    ordered_kept.push_back(kept[dim]);
  }
  const Tensor pooled = gradient.permute(order).reshape_symint(
      {slots[Planes], slots[Depth], slots[Height], slots[Width], slots[Channels]});
  const Tensor sums = POOL_OP(avg_pool)(pooled.movedim(4, 1), {}, {1, slots[Height], 1}, true, 1);
  return sums.movedim(1, 4).reshape_symint(ordered_kept).permute(restore).reshape_symint(shape);
}

}  // namespace pool
