// The reductions that the kernels are written over: Max, ArgMax, Mean, MeanGradient and MaxGradient.
//
// Whatever depends on where a tap or a result lies is a *tag*: a position, a weight or a divisor. A tag has one
// part for each axis, and `join` combines the parts, which is what lets a window be reduced axis by axis:
//
//   result = finish(merge of tagged(lift(value), tap tag) over the taps, result tag)
//
// `merge` needs its operands in scan order; `mix` takes them in any order.
#pragma once

#include "cpu/state.h"

namespace pool::cpu {

enum AxisName { kDepth, kHeight, kWidth };

// The sources of one result along one axis, and that axis's part of the result's tag.
template <class Tag>
struct Reach : Taps<int64_t> {
  Tag tag;
};

// The shape of a call, as seen from its results, and the defaults of a reduction that needs no tags.
template <bool Backward>
struct Reduction {
  using State = Vec;
  using Tag = Lane;
  static constexpr bool kBackward = Backward;
  static constexpr bool kRounds = false;      // adds, so long runs go in blocks
  static constexpr bool kMixesZeros = false;  // `mix` may pick the wrong one of -0.0 and 0.0
  static constexpr bool kRepeats = false;     // results with the same sources are equal
  static constexpr bool kReadsTaps = false;   // a term counts only if its recorded tap is its tag

  explicit Reduction(const PoolCall& call)
      : call(call),
        axes{call.geometry.depth, call.geometry.height, call.geometry.width},
        planes(call.geometry.planes),
        channels(call.geometry.channels),
        source_size(planes * sources(kDepth) * sources(kHeight) * sources(kWidth) * channels) {}

  POOL_INLINE int64_t sources(int axis) const { return Backward ? axes[axis].output : axes[axis].input; }
  POOL_INLINE int64_t results(int axis) const { return Backward ? axes[axis].input : axes[axis].output; }

  POOL_INLINE Taps<int64_t> taps(int axis, int64_t result) const {
    if (!Backward) return axes[axis].taps(result);
    const auto [begin, end] = axes[axis].covering(result);
    return {smaller(begin, end), larger<int64_t>(end - begin, 0), 0};
  }

  POOL_INLINE int64_t result_rows() const { return planes * results(kDepth) * results(kHeight); }

  int64_t result_pixels() const { return results(kDepth) * results(kHeight) * results(kWidth); }
  int64_t result_size() const { return planes * result_pixels() * channels; }

  // Bounds the count of `taps`.
  int64_t most_taps(int axis) const {
    const Axis& a = axes[axis];
    if (!Backward) return smaller(a.kernel, a.input);
    return smaller(a.output, a.adaptive ? ceil_div(a.output, a.input) + 1 : ceil_div(a.kernel, a.stride));
  }

  int64_t most_lines() const { return most_taps(kDepth) * most_taps(kHeight); }

  // `tap` counts from the start of the window, and `source` from the start of the axis.
  POOL_INLINE Tag tap_tag(int /*axis*/, int64_t /*tap*/, int64_t /*source*/) const { return 1; }
  POOL_INLINE Tag result_tag(int /*axis*/, int64_t /*result*/) const { return 1; }
  // Turns the tag of a whole window into that of the whole window `results` further along the width.
  POOL_INLINE Tag shift_tag(int64_t /*results*/) const { return 1; }
  POOL_INLINE static auto join(auto a, auto b) { return a * b; }
  POOL_INLINE static Vec lift(Vec values) { return values; }
  POOL_INLINE static Vec tagged(Vec state, auto /*tag*/) { return state; }
  POOL_INLINE static Vec finish(Vec state, auto /*tag*/) { return state; }

  const PoolCall& call;
  Axis axes[3];
  int64_t planes, channels, source_size;
};

template <class Op>
POOL_INLINE Reach<typename Op::Tag> reach(const Op& op, int axis, int64_t result) {
  return {op.taps(axis, result), op.result_tag(axis, result)};
}

// Where a reach's i-th real tap lies, and its tag.
template <class Op>
POOL_INLINE int64_t source_of(const Op& op, int axis, const Taps<int64_t>& taps, int64_t i) {
  return taps.first + i * op.axes[axis].dilation;
}

template <class Op>
POOL_INLINE typename Op::Tag tag_of(const Op& op, int axis, const Taps<int64_t>& taps, int64_t i) {
  return op.tap_tag(axis, taps.skipped + i, source_of(op, axis, taps, i));
}

// `maximum` up to a NaN's payload, in three cheap instructions: the choice keeps `best` on a tie or a NaN.
template <bool Minimum = false, class V>
POOL_INLINE V quick_maximum(V best, V later) {
  const auto is_nan = later != later;
  return V(decltype(later != later)((Minimum ? later < best : later > best) ? later : best) | is_nan);
}

struct Max : Reduction<false> {
  static constexpr bool kMixesZeros = is_floating<Element>;
  using Reduction::Reduction;

  POOL_INLINE static Vec identity() { return splat<Lane>(lowest<Element>()); }
  POOL_INLINE static Vec merge(Vec best, Vec later) { return quick_maximum(best, later); }
  POOL_INLINE static Vec mix(Vec a, Vec b) { return merge(a, b); }
};

// A position is an index less that of the window's corner if the call wants indices, and else a tap number.
struct ArgMax : Reduction<false> {
  using State = Winners;
  using Tag = Int;
  // Padding lies here, after every real tap, so it loses even to -inf.
  static constexpr Int kFar = Int{1} << (8 * sizeof(Int) - 2);

  explicit ArgMax(const PoolCall& call) : Reduction(call) {
    const Geometry& g = call.geometry;
    for (const int axis : {kDepth, kHeight, kWidth}) {
      const int64_t z = axis == kDepth, y = axis == kHeight, x = axis == kWidth;
      index_steps[axis] = call.kind == Positions::Indices ? g.index(z, y, x) : 0;
      tap_steps[axis] = call.kind == Positions::Indices ? index_steps[axis] * axes[axis].dilation : g.tap(z, y, x);
    }
  }

  // Whether every position lies before kFar.
  static bool fits(const PoolCall& call) {
    double positions = 1;
    for (const Axis& axis : {call.geometry.depth, call.geometry.height, call.geometry.width})
      positions *= double(call.kind == Positions::Indices ? axis.input + axis.padding : axis.kernel);
    return positions < kFar;
  }

  POOL_INLINE Tag tap_tag(int axis, int64_t tap, int64_t) const { return Tag(tap * tap_steps[axis]); }
  POOL_INLINE Tag result_tag(int axis, int64_t result) const {
    return Tag(axes[axis].start(result) * index_steps[axis]);
  }
  POOL_INLINE Tag shift_tag(int64_t results) const { return Tag(results * axes[kWidth].stride * index_steps[kWidth]); }
  POOL_INLINE static auto join(auto a, auto b) { return a + b; }
  POOL_INLINE static Winners identity() { return {Max::identity(), splat(kFar)}; }
  POOL_INLINE static Winners lift(Vec values) { return {values, Ints{}}; }
  POOL_INLINE static Winners tagged(Winners state, auto tag) { return {state.value, state.position + tag}; }
  POOL_INLINE static Winners finish(Winners state, auto tag) { return tagged(state, tag); }

  // `in_order`. As later positions are larger, a maximum can do for a blend, which fewer of a core's units run.
  POOL_INLINE static Winners merge(Winners best, Winners later) {
    if constexpr (sizeof(Int) == 8) return in_order(best, later);
    const Ints replaced = takes_over(best.value, later.value), offered = later.position & replaced;
    return {replaced ? later.value : best.value, offered > best.position ? offered : best.position};
  }

  // `in_any_order`, lane by lane.
  POOL_INLINE static Winners mix(Winners a, Winners b) {
    const auto b_first = b.position < a.position;
    const auto b_wins = (takes_over(a.value, b.value) & ~b_first) | (b_first & ~takes_over(b.value, a.value));
    return {b_wins ? b.value : a.value, b_wins ? b.position : a.position};
  }

  int64_t tap_steps[3], index_steps[3];
};

template <bool Backward>
struct Sum : Reduction<Backward> {
  static constexpr bool kRounds = is_floating<Element>;
  using Reduction<Backward>::Reduction;

  POOL_INLINE static Vec identity() { return Vec{}; }
  POOL_INLINE static Vec merge(Vec a, Vec b) {
    using Wrapping = std::conditional_t<is_floating<Element>, Vec, Vector<std::make_unsigned_t<Int>>>;
    return Vec(Wrapping(a) + Wrapping(b));
  }
  POOL_INLINE static Vec mix(Vec a, Vec b) { return merge(a, b); }

  // One axis's factor of a window's divisor.
  POOL_INLINE Lane divisor(int axis, int64_t window) const {
    const Divisor& rule = this->call.divisor;
    if (rule.fixed != 0) return axis == kDepth ? Lane(rule.fixed) : 1;
    return Lane(this->axes[axis].counted(window, rule.include_padding));
  }
};

// In both of these, adding zero turns -0.0 into the 0.0 of a sum that starts there.
struct Mean : Sum<false> {
  using Sum::Sum;
  POOL_INLINE Tag result_tag(int axis, int64_t result) const { return divisor(axis, result); }
  POOL_INLINE static Vec finish(Vec sum, auto divisor) {
    if constexpr (is_floating<Element>) return (sum + 0) / divisor;
    else return divide_integers(sum, divisor + Vec{});
  }

  // Out of line, as it goes lane by lane.
  [[gnu::noinline]] static Vec divide_integers(Vec sum, Vec divisor) {
    for (int lane = 0; lane < kLanes; ++lane) sum[lane] = average<Lane>(sum[lane], int64_t(divisor[lane]));
    return sum;
  }
};

// The backward pass of Mean is a sum too: each input collects its share from the windows that cover it.
struct MeanGradient : Sum<true> {
  static constexpr bool kRepeats = true;
  using Sum::Sum;
  POOL_INLINE Tag tap_tag(int axis, int64_t, int64_t source) const { return 1 / divisor(axis, source); }
  POOL_INLINE static Vec tagged(Vec gradient, auto weight) { return gradient * weight; }
  POOL_INLINE static Vec finish(Vec sum, auto) { return sum + 0; }
};

// So is that of ArgMax, over the windows whose recorded tap is this input. Without dilation that tap is the input's
// coordinates less the window's, so it too is a sum of tags. They wrap round, as only their total is small.
struct MaxGradient : Sum<true> {
  using Tag = std::make_unsigned_t<Int>;
  static constexpr bool kReadsTaps = true;
  using Sum::Sum;

  POOL_INLINE Tag result_tag(int axis, int64_t result) const {
    return Tag(result) * Tag(call.geometry.tap(axis == kDepth, axis == kHeight, axis == kWidth));
  }
  POOL_INLINE Tag tap_tag(int axis, int64_t, int64_t source) const {
    return -result_tag(axis, axes[axis].start(source));
  }
  POOL_INLINE Tag shift_tag(int64_t) const { return 0; }
  POOL_INLINE static auto join(auto a, auto b) { return a + b; }
  POOL_INLINE static Vec finish(Vec sum, auto) { return sum + 0; }
};

// The source tensor, as terms of a reduction.
template <class Op>
struct Source {
  const Element* values;
  const uint8_t* taps;
  int64_t size;

  POOL_INLINE explicit Source(const Op& op)
      : values(static_cast<const Element*>(op.call.source)),
        taps(static_cast<const uint8_t*>(op.call.positions)),
        size(op.source_size) {}

  POOL_INLINE Source operator+(int64_t offset) const {
    Source rest = *this;
    rest.values += offset, rest.taps += Op::kReadsTaps ? offset : 0, rest.size -= offset;
    return rest;
  }

  // Unless `Careful`, a whole vector at `at` must lie inside the tensor.
  template <bool Careful = false>
  POOL_INLINE typename Op::State term(int64_t at, auto tag) const {
    const int64_t room = Careful ? size - at : kLanes;
    if constexpr (Op::kReadsTaps)
      return load_within(taps + at, room) == Int(tag) ? load_within(values + at, room) : Vec{};
    else return Op::tagged(Op::lift(load_within(values + at, room)), tag);
  }
};

}  // namespace pool::cpu
