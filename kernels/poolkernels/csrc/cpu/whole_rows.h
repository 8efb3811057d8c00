// Global pooling of a contiguous tensor: each row is one window. Planes such as 7 x 7 are only a few vectors long,
// so mixing each one's lanes would cost more than reading it. This mixes a vector's worth of rows in one transposition.
// Needs identity depth and height, and a global width.
#pragma once

#include <atomic>

#include "cpu/fold.h"

namespace pool::cpu {

// Needs rows of at most kLongestRun. Returns false if the results must be redone: see ZeroWatch.
template <class Op>
bool pool_whole_rows(const Op& op, Host& host) {
  using State = typename Op::State;
  const int64_t rows = op.planes * op.sources(kDepth) * op.sources(kHeight), length = op.sources(kWidth);
  const auto tag = Op::join(op.result_tag(kDepth, 0), op.result_tag(kWidth, 0));
  std::atomic<bool> exact = true;
  parallel_for(host, ceil_div(rows, kLanes), kLanes * length, [&](int64_t begin, int64_t end) {
    const Results<Op::kRounds> results(op.call);
    const Source<Op> source(op);
    const int64_t last = (length - 1) / kLanes;
    const Ints real = lane_numbers() < Int(length - last * kLanes);
    ZeroWatch<Op> watch;
    for (int64_t row = begin * kLanes; row < end * kLanes; row += kLanes) {
      State states[kLanes];
      if ((row + kLanes) * length + kLanes <= source.size) {
        // Side by side, rows share the loop and the mask of their last vectors, and read faster than one stream.
        constexpr int abreast = smaller<int>(kMostAbreast<State>, kLanes);
        for (int group = 0; group < kLanes; group += abreast) {
          const auto term = [&, from = source + (row + group) * length](int i, int64_t vector) POOL_LAMBDA {
            return from.term(i * length + vector * kLanes, lane_numbers() + Int(vector * kLanes));
          };
          State heads[abreast];
          if (last > 0) fold<Op, Op::merge>(heads, last, term);
          unrolled<abreast>([&](auto i) POOL_LAMBDA {
            const State tail = select(real, term(i, last), Op::identity());
            states[group + i] = last > 0 ? Op::merge(heads[i], tail) : tail;
          });
        }
      } else {
        for (int64_t i = 0; i < kLanes; ++i)
          states[i] = row + i < rows ? fold_along(source, (row + i) * length, length, 0) : Op::identity();
      }
      unrolled<kLanes>([&](auto i) POOL_LAMBDA { watch.see(states[i]); });
      transpose(states);
      State mixed = states[0];
      unrolled<kLanes - 1>([&](auto i) POOL_LAMBDA { mixed = Op::mix(mixed, states[i + 1]); });
      results.put(row, Op::finish(mixed, tag), rows - row);
    }
    if (watch.saw_negative_zero()) exact = false;
  });
  return exact;
}

// The backward pass, which also takes channels: each row is one pixel, repeated.
template <class Op>
void fill_whole_rows(const Op& op, Host& host) {
  const int64_t length = op.results(kWidth), channels = op.channels;
  const Lane divisor = op.divisor(kDepth, 0) * op.divisor(kWidth, 0);
  parallel_for(host, op.result_rows() * length, channels, [&](int64_t pixel, int64_t end) {
    const Source<Op> source(op);
    Element* const result = static_cast<Element*>(op.call.result);
    for (int64_t row = pixel / length; pixel < end; pixel = ++row * length) {
      Element* const first = result + pixel * channels;
      const int64_t count = (smaller((row + 1) * length, end) - pixel) * channels, room = (end - pixel) * channels;
      if (channels == 1) {
        const Vec share = splat<Lane>(widen_one(source.values[row]) / divisor + 0);
#pragma GCC unroll 2
        for (int64_t at = 0; at < count; at += kLanes) store_within<true>(first + at, share, room - at);
        continue;
      }
      for (int64_t at = 0; at < channels; at += kLanes)
        store_within<true>(first + at, source.template term<true>(row * channels + at, Lane{1}) / divisor + 0,
                           room - at);
      // The copies double in length, until they are long enough to run at full speed.
      for (int64_t done = channels, step = channels; done < count; done += step) {
        if (step < 1024) step = done;
        __builtin_memcpy(first + done, first, smaller(step, count - done) * sizeof(Element));
      }
    }
  });
}

}  // namespace pool::cpu
