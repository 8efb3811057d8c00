// maximum and minimum on the CPU, for the element type POOL_ELEMENT.
// Threads take ranges of the result, and go through them in blocks. A forward pass reads dense and broadcast rows in
// place. Otherwise an operand that is not dense over a block is copied to a small buffer, which is kept while it stays
// the same. So a few dense loops serve every layout, and short rows still fill their vectors.
#include "cpu/reductions.h"

namespace pool::cpu {
namespace {

constexpr int64_t kBlockElements = 4096 / sizeof(Element);

// Whole registers of elements: integers keep their own width, since nothing here needs a position beside them.
using Bits = std::conditional_t<sizeof(Element) == 2 && is_floating<Element>, int16_t, Element>;
typedef Bits Register __attribute__((vector_size(POOL_VECTOR_BYTES)));
constexpr int64_t kRegisterElements = POOL_VECTOR_BYTES / sizeof(Element);

POOL_INLINE Register repeated(Element value) { return bit_cast<Bits>(value) - Register{}; }

template <bool Minimum, class R>
POOL_INLINE R extremum(R a, R b) {
  if constexpr (!is_same<Bits, Element>) {
    // 16-bit floats compare as integers, once the magnitudes of the negative ones are flipped.
    constexpr int16_t infinity = is_same<Element, Half> ? 0x7c00 : 0x7f80;
    const auto ordered = [](R bits) POOL_LAMBDA { return bits ^ (bits >> 15 & 0x7fff); };
    const R a_size = a & 0x7fff, b_size = b & 0x7fff, x = ordered(a), y = ordered(b);
    return ordered((Minimum ? y < x : y > x) ? y : x) | ((a_size > b_size ? a_size : b_size) > infinity);
  } else {
    return quick_maximum<Minimum>(a, b);
  }
}

// Rows of dense elements; if `step` is 0, each row is one element repeated.
struct View {
  const Element* first;
  int64_t step, row_step;
};

// A row's last register overlaps the one before it. That is harmless in place too: repeating the op changes nothing.
template <bool Minimum, bool Repeats>
void forward_rows(View a, View b, Element* result, int64_t rows, int64_t length, bool streams) {
  for (; rows > 0; --rows, a.first += a.row_step, b.first += b.row_step, result += length) {
    const Register same = repeated(*b.first);
    const auto extrema = [&](int64_t at, int64_t count) POOL_LAMBDA {
      Register x{}, y = same;
      __builtin_memcpy(&x, a.first + at, count * sizeof(Element));
      if (!Repeats) __builtin_memcpy(&y, b.first + at, count * sizeof(Element));
      return extremum<Minimum>(x, y);
    };
    const auto step = [&](int64_t at, int64_t count) POOL_LAMBDA {
      const Register chosen = extrema(at, count);
      __builtin_memcpy(result + at, &chosen, count * sizeof(Element));
    };
    constexpr int64_t lines = 4, group = lines * kLineElements;
    const bool streams_row = streams && starts_a_line(result);
    int64_t at = 0;
    for (; at + group <= length; at += group) {
      if (!streams_row)
        unrolled<lines>([&](auto i) POOL_LAMBDA { prefetch(result + at + i * kLineElements, kPrefetchBytes / 2); });
      Register chosen[group / kRegisterElements];
      constexpr int registers = sizeof chosen / sizeof *chosen;
      unrolled<registers>([&](auto i)
                              POOL_LAMBDA { chosen[i] = extrema(at + i * kRegisterElements, kRegisterElements); });
      if (streams_row) {
        unrolled<lines>(
            [&](auto i) POOL_LAMBDA { stream_line(result + at + i * kLineElements, chosen + i * registers / lines); });
      } else {
        unrolled<registers>([&](auto i) POOL_LAMBDA {
          __builtin_memcpy(result + at + i * kRegisterElements, chosen + i, sizeof *chosen);
        });
      }
    }
    if (__builtin_expect(length < kRegisterElements, 0)) step(0, length);
    else
      for (; at < length; at += kRegisterElements) step(smaller(at, length - kRegisterElements), kRegisterElements);
  }
}

void forward(bool minimum, View a, View b, Element* result, int64_t rows, int64_t length, bool streams) {
  if (a.step == 0) std::swap(a, b);
  const auto kernel = b.step == 0 ? (minimum ? forward_rows<true, true> : forward_rows<false, true>)
                                  : (minimum ? forward_rows<true, false> : forward_rows<false, false>);
  kernel(a, b, result, rows, length, streams);
}

// For maximum. Either result may be null.
template <class T>
void backward_dense(const T* a, const T* b, const T* gradient, T* for_a, T* for_b, int64_t count, bool streams) {
  const auto share = [&](int64_t at, int64_t room, const auto& load_from) POOL_LAMBDA {
    const Vec x = load_from(a + at), y = load_from(b + at), upstream = load_from(gradient + at);
    if (for_a) store_within<true>(for_a + at, gradient_share(upstream, x, y), room);
    if (for_b) store_within<true>(for_b + at, gradient_share(upstream, y, x), room);
  };
  int64_t at = 0;
  constexpr int group = kLineElements / kLanes;
  streams = streams && starts_a_line(for_a) && starts_a_line(for_b);
  for (; at + kLineElements <= count; at += kLineElements) {
    Vec x[group], y[group], upstream[group];
    unrolled<group>([&](auto i) POOL_LAMBDA {
      x[i] = load(a + at + i * kLanes), y[i] = load(b + at + i * kLanes),
      upstream[i] = load(gradient + at + i * kLanes);
    });
    const auto share_line = [&](T* to, const Vec* own, const Vec* other) POOL_LAMBDA {
      const auto part = [&](int i) POOL_LAMBDA { return gradient_share(upstream[i], own[i], other[i]); };
      if (streams) stream_group<true, group>(to, part);
      else store_group<true, group>(to, part);
    };
    if (for_a) share_line(for_a + at, x, y);
    if (for_b) share_line(for_b + at, y, x);
  }
  for (; at + kLanes <= count; at += kLanes) share(at, kLanes, [](const T* from) POOL_LAMBDA { return load(from); });
  if (const int64_t rest = count - at)
    share(at, rest, [&](const T* from) POOL_LAMBDA { return load_some(from, rest); });
}

// Part of dimension 0, or several whole runs of it that are neighbours along dimension 1.
struct Block {
  int64_t length, rows;
  int64_t index[kMostDims];  // of its first element
};

// One tensor of a call, as dense blocks.
class Operand {
 public:
  void bind(const void* data, const int64_t* strides, int dims) {
    data_ = static_cast<Element*>(const_cast<void*>(data)), strides_ = strides, dims_ = dims;
    step_ = strides[0], row_step_ = dims > 1 ? strides[1] : 0;
  }

  const Element* read(const Block& block) {
    const Element* from = corner(block);
    if (is_dense(block)) return from;
    if (from == held_ && block.length == held_length_ && block.rows <= held_rows_) return buffer_;
    held_ = from, held_length_ = block.length, held_rows_ = block.rows;
    const int64_t length = block.length, step = step_, row_step = row_step_;
    Element* to = buffer_;
    const int64_t rows = row_step == 0 ? 1 : block.rows, count = block.rows * length;
    for (int64_t row = 0; row < rows; ++row, from += row_step, to += length) {
      if (step == 0) repeat(*from, to, length);
      else if (step == 1 && length > 8) __builtin_memcpy(to, from, length * sizeof(Element));
      else
        for (int64_t at = 0; at < length; ++at) to[at] = from[at * step];
    }
    for (int64_t done = rows * length; done < count; done *= 2)
      __builtin_memcpy(buffer_ + done, buffer_, smaller(done, count - done) * sizeof(Element));
    return buffer_;
  }

  // Where to put a block of results; `commit` it afterwards. Null if the result is not wanted.
  Element* destination(const Block& block) { return !data_ ? nullptr : is_dense(block) ? corner(block) : buffer_; }

  void commit(const Block& block) {
    if (!data_ || is_dense(block)) return;
    Element* to = corner(block);
    for (int64_t row = 0; row < block.rows; ++row)
      for (int64_t at = 0; at < block.length; ++at) to[row * row_step_ + at * step_] = buffer_[row * block.length + at];
  }

  View view(const Block& block) const { return {corner(block), step_, row_step_}; }

 private:
  // Overshoots by less than a register.
  POOL_INLINE static void repeat(Element value, Element* to, int64_t length) {
    const Register copies = repeated(value);
    for (int64_t at = 0; at < length; at += kRegisterElements) __builtin_memcpy(to + at, &copies, sizeof copies);
  }

  bool is_dense(const Block& block) const { return step_ == 1 && (block.rows == 1 || row_step_ == block.length); }

  Element* corner(const Block& block) const {
    int64_t offset = 0;
    for (int dim = 0; dim < dims_; ++dim) offset += block.index[dim] * strides_[dim];
    return data_ + offset;
  }

  Element* data_ = nullptr;
  const int64_t* strides_;
  int dims_;
  int64_t step_, row_step_;
  const Element* held_ = nullptr;
  int64_t held_length_ = 0, held_rows_ = 0;
  alignas(64) Element buffer_[kBlockElements + kRegisterElements];
};

// The elements [at, end), counted with dimension 0 moving fastest.
void run_range(const ExtremumCall& call, int64_t at, int64_t end, bool streams) {
  Operand sources[3], results[2];
  const int source_count = call.backward ? 3 : 2;
  for (int i = 0; i < source_count; ++i) sources[i].bind(call.sources[i], call.source_strides[i], call.dims);
  for (int i = 0; i < source_count - 1; ++i) results[i].bind(call.results[i], call.result_strides, call.dims);
  // A forward pass over rows of some length needs no copies, unless an operand is strided.
  const int64_t a_step = call.source_strides[0][0], b_step = call.source_strides[1][0];
  const bool dense_result = call.result_strides[0] == 1 && (call.dims == 1 || call.result_strides[1] == call.sizes[0]);
  const bool in_place = !call.backward && dense_result && larger(a_step, b_step) == 1 &&
                        call.sizes[0] >= (smaller(a_step, b_step) == 0 ? 1 : 16) * kRegisterElements;
  streams = streams && dense_result;
  const int64_t most = in_place ? INT64_MAX : kBlockElements;

  Block block;
  for (int64_t dim = 0, rest = at; dim < call.dims; rest /= call.sizes[dim++])
    block.index[dim] = rest % call.sizes[dim];
  const int64_t width = call.sizes[0], most_rows = call.dims > 1 ? most / width : 0;
  while (at < end) {
    const bool several = most_rows > 1 && block.index[0] == 0 && end - at >= 2 * width;
    block.rows = several ? smaller(smaller(most_rows, (end - at) / width), call.sizes[1] - block.index[1]) : 1;
    block.length = smaller(smaller(width - block.index[0], end - at), most);

    const int64_t count = block.rows * block.length;
    Element* first = results[0].destination(block);
    if (in_place) {
      forward(call.minimum, sources[0].view(block), sources[1].view(block), first, block.rows, block.length, streams);
    } else if (!call.backward) {
      forward(call.minimum, {sources[0].read(block), 1, 0}, {sources[1].read(block), 1, 0}, first, 1, count, streams);
    } else if constexpr (is_floating<Element>) {
      const Element *a = sources[call.minimum].read(block), *b = sources[!call.minimum].read(block);
      backward_dense(a, b, sources[2].read(block), first, results[1].destination(block), count, streams);
    }
    for (Operand& result : results) result.commit(block);

    at += count;
    if ((block.index[0] += block.length) < width) continue;
    block.index[0] = 0;
    for (int64_t dim = 1, steps = block.rows; dim < call.dims && (block.index[dim] += steps) == call.sizes[dim];
         steps = 1)
      block.index[dim++] = 0;
  }
}

}  // namespace
}  // namespace pool::cpu

void run_extremum(const pool::ExtremumCall& call, pool::Host& host) {
  using namespace pool::cpu;
  const bool is_flat =
      call.dims == 1 && call.source_strides[0][0] == 1 && call.source_strides[1][0] == 1 && call.result_strides[0] == 1;
  // A tiny call would feel the set-up of blocks.
  if (is_flat && !call.backward && call.sizes[0] <= kBlockElements) {
    const auto view = [&](int i) { return View{static_cast<const Element*>(call.sources[i]), 1, 0}; };
    return forward(call.minimum, view(0), view(1), static_cast<Element*>(call.results[0]), 1, call.sizes[0], false);
  }
  // Broadcast dimensions do not count.
  const auto elements = [&](const int64_t* strides) {
    int64_t count = 1;
    for (int dim = 0; dim < call.dims; ++dim) count *= strides[dim] != 0 ? call.sizes[dim] : 1;
    return count;
  };
  const int64_t count = elements(call.result_strides);
  const int64_t read = elements(call.source_strides[0]) + elements(call.source_strides[1]) + call.backward * count;
  const int64_t written = count * (!!call.results[0] + !!call.results[1]);
  const bool overwrites = call.results[0] == call.sources[0] || call.results[0] == call.sources[1];
  parallel_for(host, pool::ceil_div(count, kLineElements), kLineElements, [&](int64_t begin, int64_t end) {
    // Threads share the bandwidth of streaming stores, so each goes by its own part.
    const double part = double(end - begin) * kLineElements / count;
    const bool streams = !overwrites && is_worth_streaming(int64_t(part * written), int64_t(part * read));
    run_range(call, begin * kLineElements, pool::smaller(end * kLineElements, count), streams);
  });
}
