// The inner loops that every pooling kernel is made of: fold the taps of a vector of results, fold lines of a
// tensor lane by lane, and fold one line along its length.
#pragma once

#include "cpu/reductions.h"

namespace pool::cpu {

// Vectors reduced side by side. They share the loop over the taps, and hide each other's latency,
// so no kernel needs a version for each window size.
inline constexpr int kAbreast = 4;

// Without positions there are registers for twice as many.
template <class State>
inline constexpr int kMostAbreast = has_positions<State> ? kAbreast : 2 * kAbreast;

// Calls body(Fixed<count>, at) for groups of `count` vectors that cover [at, length). Only a lone one may overhang.
template <int Most, class Body>
POOL_INLINE void for_each_group(int64_t length, const Body& body, int64_t at = 0) {
  POOL_SHORT_LOOP
  for (; at + (Most > 1 ? Most * kLanes : 1) <= length; at += Most * kLanes) body(Fixed<Most>{}, at);
  if constexpr (Most > 1) {
    if (at < length) for_each_group<Most / 2>(length, body, at);
  }
}

// Sets states[i] to term(i, tap) combined over the taps [begin, end), in order. There is at least one tap.
template <auto Combine, class State, int Count, class Term>
POOL_INLINE void fold_few(State (&states)[Count], int64_t begin, int64_t end, const Term& term) {
  unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = term(i, begin); });
  POOL_SHORT_LOOP
  for (int64_t tap = begin + 1; tap < end; ++tap)
    unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Combine(states[i], term(i, tap)); });
}

// Windows that are further apart than they are long leave some inputs with no term of a gradient.
template <class Op, class State, int Count, class Term>
POOL_INLINE void fold_or_clear(State (&states)[Count], int64_t count, const Term& term) {
  if (!Op::kBackward || __builtin_expect(count > 0, 1)) fold_few<Op::merge>(states, 0, count, term);
  else unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Op::identity(); });
}

// One running sum of thousands of terms would lose their low bits.
inline constexpr int64_t kTermsPerBlock = 32;

// `fold_few` for the taps [0, count), with sums in blocks.
template <class Op, auto Combine, class State, int Count, class Term>
POOL_INLINE void fold(State (&states)[Count], int64_t count, const Term& term) {
  if (!Op::kRounds || __builtin_expect(count > 0 && count <= kTermsPerBlock, 1))
    return fold_few<Combine>(states, 0, count, term);
  unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Op::identity(); });
  for (int64_t begin = 0; begin < count; begin += kTermsPerBlock) {
    State block[Count];
    fold_few<Combine>(block, begin, smaller(begin + kTermsPerBlock, count), term);
    unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Combine(states[i], block[i]); });
  }
}

// Notices a -0.0 among maxima that are about to be mixed. Without one, their order cannot matter.
template <class Op>
struct ZeroWatch {
  Ints least{};  // as an integer, -0.0 is the least of all floats

  POOL_INLINE void see(typename Op::State state) {
    if constexpr (Op::kMixesZeros) least = Ints(state) < least ? Ints(state) : least;
  }

  POOL_INLINE bool saw_negative_zero() const {
    bool seen = false;
    for (int lane = 0; lane < kLanes; ++lane) seen |= least[lane] == lowest<Int>();
    return seen;
  }
};

// More lines at once than this overrun the cache's ways and the prefetcher's streams.
inline constexpr int64_t kLinesPerPass = 16;

// A run of source elements that is merged with others, lane by lane.
template <class Tag>
struct Line {
  int64_t offset;
  Tag tag;
};

// The whole source row under a window's i-th real tap in depth and its j-th in height.
template <class Op>
POOL_INLINE Line<typename Op::Tag> line_at(const Op& op, int64_t plane, const Taps<int64_t>& depth, int64_t i,
                                           const Taps<int64_t>& height, int64_t j) {
  const int64_t slice = plane * op.sources(kDepth) + source_of(op, kDepth, depth, i);
  return {(slice * op.sources(kHeight) + source_of(op, kHeight, height, j)) * op.sources(kWidth) * op.channels,
          Op::join(tag_of(op, kDepth, depth, i), tag_of(op, kHeight, height, j))};
}

// Merges line(0), ..., line(count - 1) into `cells`; if `fresh`, what the cells held is dropped.
// Takes any count, and any place in the tensor. The cells just past `length` end up holding rubbish.
template <class Op, class LineAt>
POOL_INLINE void fold_lines(const Source<Op> source, int64_t count, const LineAt& line, int64_t length,
                            Cells<typename Op::State> cells, bool fresh) {
  for (int64_t done = 0; done < count; done += kLinesPerPass, fresh = false) {
    const auto merge_at = [&]<int Count>(Fixed<Count>, int64_t at) POOL_LAMBDA {
      typename Op::State states[Count];
      fold_few<Op::merge>(states, done, smaller(done + kLinesPerPass, count), [&](int i, int64_t n) POOL_LAMBDA {
        const auto [offset, tag] = line(n);
        if (length <= 16 * kLanes) prefetch_group(source.values + offset + at + i * kLanes, i);
        return source.template term<Count == 1>(offset + at + i * kLanes, tag);
      });
      if (!fresh)
        unrolled<Count>([&](auto i) POOL_LAMBDA { states[i] = Op::merge(cells.get(at + i * kLanes), states[i]); });
      unrolled<Count>([&](auto i) POOL_LAMBDA { cells.set(at + i * kLanes, states[i]); });
    };
    for_each_group<kMostAbreast<typename Op::State>>(length, merge_at);
  }
}

// The longest run whose sum `fold_along` keeps within sqrt(length) roundings.
inline constexpr int64_t kLongestRun = 256 * kLanes * kLanes;

// Reduces a run of neighbouring taps to one vector, whose lanes are yet to be mixed. `tag` is the first tap's.
template <class Op>
POOL_INLINE typename Op::State fold_along(const Source<Op> source, int64_t first, int64_t length,
                                          typename Op::Tag tag) {
  using State = typename Op::State;
  const auto term = [&](int64_t at) POOL_LAMBDA { return source.term(first + at, lane_numbers() + Int(at)); };
  const int64_t last = (length - 1) & -kLanes;
  const auto tail = [&]() POOL_LAMBDA {
    return select(lane_numbers() < Int(length - last),
                  source.template term<true>(first + last, lane_numbers() + Int(last)), Op::identity());
  };
  if (last == 0) return Op::tagged(tail(), tag);
  State state = term(0);
  int64_t at = kLanes;
  for (; at + 4 * kLanes <= last; at += 4 * kLanes) {
    const State early = Op::merge(term(at), term(at + kLanes));
    state = Op::merge(state, Op::merge(early, Op::merge(term(at + 2 * kLanes), term(at + 3 * kLanes))));
  }
  for (; at < last; at += kLanes) state = Op::merge(state, term(at));
  return Op::tagged(Op::merge(state, tail()), tag);
}

// Mixes the lanes of one vector; each lane gets the result.
template <class Op, int Distance = kLanes / 2>
POOL_INLINE typename Op::State mix_lanes(typename Op::State state) {
  const auto swap = [](auto lanes) POOL_LAMBDA { return shuffle(lanes, lanes, [](int i) { return i ^ Distance; }); };
  state = Op::mix(state, moved(swap, state));
  if constexpr (Distance > 1) return mix_lanes<Op, Distance / 2>(state);
  else return state;
}

}  // namespace pool::cpu
