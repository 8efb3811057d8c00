// Channels-last pooling of many small planes, whose rows are too short to pay for setting each one up.
// All planes share one table of each result pixel's taps, and several of them go through it side by side.
#pragma once

#include "cpu/fold.h"

namespace pool::cpu {

inline constexpr int64_t kMostTabledTaps = 1 << 15;

template <class Op>
class PlaneTable {
  using Tag = typename Op::Tag;

 public:
  explicit PlaneTable(const Op& op)
      : op_(op),
        pixels_(op.result_pixels()),
        source_pitch_(op.source_size / op.planes),
        result_pitch_(pixels_ * op.channels),
        taps_(pixels_ * op.most_lines() * op.most_taps(kWidth)),
        windows_(pixels_) {
    Line<Tag>* tap = taps_.data();
    Window* window = windows_.data();
    for (int64_t z = 0; z < op.results(kDepth); ++z) {
      const auto depth = reach(op, kDepth, z);
      for (int64_t y = 0; y < op.results(kHeight); ++y) {
        const auto height = reach(op, kHeight, y);
        for (int64_t x = 0; x < op.results(kWidth); ++x) {
          const auto width = reach(op, kWidth, x);
          const Tag tag = Op::join(Op::join(depth.tag, height.tag), width.tag);
          *window++ = {depth.count * height.count * width.count, tag};
          for (int64_t i = 0; i < depth.count; ++i)
            for (int64_t j = 0; j < height.count; ++j)
              tap = list_taps(tap, line_at(op, 0, depth, i, height, j), width, tag);
        }
      }
    }
  }

  // The planes side by side are far apart, so that each spills only over planes that are written later.
  void run(int64_t begin, int64_t end) const {
    const int64_t share = (end - begin) / kAbreast;
    const int64_t spilling = op_.channels < kLanes ? ceil_div(kLanes, smaller(source_pitch_, result_pitch_)) : 0;
    const int64_t together = larger<int64_t>(share - spilling, 0);
    reduce<kAbreast>(begin, begin + together, share);
    for (int i = 0; i < kAbreast; ++i)
      reduce<1>(begin + i * share + together, i + 1 < kAbreast ? begin + (i + 1) * share : end, 0);
  }

 private:
  struct Window {
    int64_t taps;
    Tag tag;
  };

  Line<Tag>* list_taps(Line<Tag>* list, Line<Tag> line, const Taps<int64_t>& width, Tag result_tag) const {
    if constexpr (Op::kReadsTaps) line.tag = Op::join(line.tag, result_tag);
    POOL_SHORT_LOOP
    for (int64_t k = 0; k < width.count; ++k) {
      *list++ = {line.offset + source_of(op_, kWidth, width, k) * op_.channels,
                 Op::join(line.tag, tag_of(op_, kWidth, width, k))};
    }
    return list;
  }

  // A lone plane neither reads past the tensor nor writes past `end`.
  template <int Count>
  [[gnu::noinline]] void reduce(int64_t plane, int64_t end, int64_t planes_apart) const {
    const Results<Op::kRounds> results(op_.call);
    const int64_t channels = op_.channels, last_vector = larger<int64_t>(channels - kLanes, 0);
    const int64_t sources_apart = planes_apart * source_pitch_, results_apart = planes_apart * result_pitch_;
    const int64_t owned_end = end * result_pitch_;
    const Window *const windows = windows_.data(), *const end_window = windows + pixels_;
    for (int64_t result = plane * result_pitch_; plane < end; ++plane) {
      const Source<Op> source = Source<Op>(op_) + plane * source_pitch_;
      const Line<Tag>* taps = taps_.data();
      for (const Window* next = windows; next != end_window; ++next, result += channels) {
        const Window window = *next;
        POOL_SHORT_LOOP
        for (int64_t vector = 0; vector < channels; vector += kLanes) {
          const int64_t channel = smaller(vector, last_vector);
          typename Op::State states[Count];
          fold<Op, Op::merge>(states, window.taps, [&, from = source + channel](int i, int64_t tap) POOL_LAMBDA {
            return (from + taps[tap].offset).template term<Count == 1>(i * sources_apart, taps[tap].tag);
          });
          unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Op::finish(states[i], window.tag); });
          if constexpr (Count == 1) results.put(result + channel, states, owned_end - result - channel);
          else results.put_apart(result + channel, results_apart, states);
        }
        taps += window.taps;
      }
    }
  }

  const Op& op_;
  const int64_t pixels_, source_pitch_, result_pitch_;
  Buffer<Line<Tag>> taps_;
  Buffer<Window> windows_;
};

template <class Op>
void pool_small_planes(const Op& op, Host& host) {
  const PlaneTable<Op> table(op);
  const int64_t cost = op.result_pixels() * whole_vectors(op.channels) * op.most_lines() * op.most_taps(kWidth);
  parallel_for(host, op.planes, cost, [&](int64_t begin, int64_t end) { table.run(begin, end); });
}

}  // namespace pool::cpu
