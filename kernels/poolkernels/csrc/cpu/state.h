// A vector of partial results, and the two places it goes: scratch cells and the result tensor.
// It is a plain Vec, or Winners where a maximum's position is wanted.
#pragma once

#include "core/reducers.h"
#include "cpu/convert.h"
#include "cpu/parallel.h"

namespace pool::cpu {

using Winners = Winner<Vec, Ints>;

template <class State>
inline constexpr bool has_positions = is_same<State, Winners>;

// Applies one lane-moving function to the values, and to the positions if there are any.
template <class Move, class State, class... More>
POOL_INLINE State moved(const Move& move, State state, More... more) {
  if constexpr (has_positions<State>) return {move(state.value, more.value...), move(state.position, more.position...)};
  else return move(state, more...);
}

template <int Rows>
POOL_INLINE void transpose(Winners (&rows)[Rows]) {
  Vec values[Rows];
  Ints positions[Rows];
  unrolled<Rows>([&](auto row) POOL_LAMBDA { values[row] = rows[row].value, positions[row] = rows[row].position; });
  transpose(values), transpose(positions);
  unrolled<Rows>([&](auto row) POOL_LAMBDA { rows[row] = {values[row], positions[row]}; });
}

template <class State>
POOL_INLINE State select(Ints mask, State chosen, State otherwise) {
  return moved([&](auto a, auto b) POOL_LAMBDA { return mask ? a : b; }, chosen, otherwise);
}

// A place in scratch memory. A cell is one lane of a State.
template <class State>
struct Cells {
  Lane* values;
  Int* positions;

  POOL_INLINE Cells operator+(int64_t cells) const {
    return {values + cells, has_positions<State> ? positions + cells : nullptr};
  }

  POOL_INLINE State get(int64_t at) const { return get_strided<1>(at); }

  template <int Stride>
  POOL_INLINE State get_strided(int64_t at) const {
    if constexpr (has_positions<State>)
      return {read_strided<Stride>(values + at), read_strided<Stride>(positions + at)};
    else return read_strided<Stride>(values + at);
  }

  // The i-th 128 bits come from cell at(i).
  POOL_INLINE State get_blocks(const auto& at) const {
    const Vec blocks = read_blocks<Lane>([&](int i) POOL_LAMBDA { return values + at(i); });
    if constexpr (has_positions<State>)
      return {blocks, read_blocks<Int>([&](int i) POOL_LAMBDA { return positions + at(i); })};
    else return blocks;
  }

  POOL_INLINE void set(int64_t at, State state) const {
    if constexpr (has_positions<State>) write(values + at, state.value), write(positions + at, state.position);
    else write(values + at, state);
  }

  // Rounds `count` up to whole vectors.
  POOL_INLINE void fill(int64_t count, State state) const {
    for (int64_t at = 0; at < count; at += kLanes) set(at, state);
  }
};

template <class State>
class CellBuffer {
 public:
  explicit CellBuffer(int64_t cells) : values_(cells), positions_(has_positions<State> ? cells : 0) {}
  POOL_INLINE Cells<State> cells() const { return {values_.data(), positions_.data()}; }

 private:
  Buffer<Lane> values_;
  Buffer<Int> positions_;
};

// The result tensor, and the positions beside it.
template <bool Rounds>
class Results {
 public:
  POOL_INLINE explicit Results(const PoolCall& call)
      : values_(static_cast<Element*>(call.result)), positions_(call.positions), kind_(call.kind) {}

  // Writes states[i] at `at + i * step`, in that order.
  template <class State, int Count>
  POOL_INLINE void put_apart(int64_t at, int64_t step, const State (&states)[Count]) const {
    each_part(states, [&](auto* to, const auto& part) POOL_LAMBDA {
      unrolled<Count>([&](auto i) POOL_LAMBDA {
        if (sizeof *to > 1) prefetch(to + at + i * step, kPrefetchBytes / 2);
        store<Rounds>(to + at + i * step, part(i));
      });
    });
  }

  // Writes neighbouring vectors. A lone one is cut to `room` lanes.
  template <class State, int Count>
  POOL_INLINE void put(int64_t at, const State (&states)[Count], int64_t room) const {
    each_part(states, [&](auto* to, const auto& part) POOL_LAMBDA {
      unrolled<Count>([&](auto i) POOL_LAMBDA { prefetch_group(to + at + i * kLanes, i, kPrefetchBytes / 2); });
      if constexpr (Count == 1) store_within<Rounds>(to + at, part(0), room);
      else store_group<Rounds, Count>(to + at, part);
    });
  }

  // Writes whole cache lines, past the cache.
  template <int Count>
  POOL_INLINE void stream(int64_t at, const Vec (&states)[Count]) const {
    stream_group<Rounds, Count>(values_ + at, [&](int i) POOL_LAMBDA { return states[i]; });
  }

  POOL_INLINE void put(int64_t at, auto state, int64_t room) const {
    const decltype(state) states[] = {state};
    put(at, states, room);
  }

 private:
  // Calls body(tensor, part), where part(i) is what states[i] holds for that tensor.
  template <class State, int Count, class Body>
  POOL_INLINE void each_part(const State (&states)[Count], const Body& body) const {
    if constexpr (has_positions<State>) {
      const auto position = [&](int i) POOL_LAMBDA { return states[i].position; };
      body(values_, [&](int i) POOL_LAMBDA { return states[i].value; });
      if (kind_ == Positions::Taps) body(static_cast<uint8_t*>(positions_), position);
      else if (kind_ == Positions::Indices) body(static_cast<int64_t*>(positions_), position);
    } else {
      body(values_, [&](int i) POOL_LAMBDA { return states[i]; });
    }
  }

  Element* values_;
  void* positions_;
  Positions kind_;
};

}  // namespace pool::cpu
