// Loops over one row with vectors. A "span" is the part of a row that one such loop covers.
//
// There are two kinds of span with the same methods, so each kernel is written once for both. A
// ScalarSpan is a row of scalars, with consecutive elements in the lanes. A FeatureSpan is a few
// features of a wider row, with one feature in each lane.
//
// A kernel says what to compute with a "term": a function of `at`, where at(array) loads the
// current lanes of any array. For example, this is a dot product:
//
//   fold<Sum<T>>(span, [=](auto at) { return at(x) * at(y); })
//
// A long span is halved until it is short, so that the rounding error grows only with the logarithm
// of its length. The order of the operations depends only on the span's size.
#pragma once

#include <algorithm>

#include "ops.h"
#include "rows.h"

namespace ragged {

// The term that gives the elements of x unchanged.
template <class T>
RAGGED_INLINE auto elements(const T* x) {
  return [x](auto at) { return at(x); };
}

// Where to halve a span: near its middle, at a multiple of kShort.
template <class Span>
int64_t half_of(Span span) {
  return (span.size / Span::kShort + 1) / 2 * Span::kShort;
}

// The same as `fold`, but it leaves out the last step, `finish`, which combines the lanes.
template <class Op, class Span, class F>
RAGGED_ONCE Vec<ValueOf<Op>> fold_halves(Span span, F term) {
  if (span.size <= Span::kShort) return span.template fold_short<Op>(term);
  int64_t half = half_of(span);
  auto left = fold_halves<Op>(span.slice(0, half), term);
  return Op::combine(left, fold_halves<Op>(span.slice(half, span.size), term));
}

// Combines the terms of the span.
template <class Op, class Span, class F>
RAGGED_INLINE Vec<ValueOf<Op>> fold(Span span, F term) {
  return Span::template finish<Op>(span.size <= Span::kShort ? span.template fold_short<Op>(term)
                                                             : fold_halves<Op>(span, term));
}

// Writes the scan of x to y, with `carry` combined into each result. Returns the fold of the span
// without `carry`.
template <class Op, bool kReverse, class Span, class T>
RAGGED_ONCE Vec<T> scan_halves(Span span, const T* x, T* y, Vec<T> carry) {
  if (span.size <= Span::kShort) {
    return span.template scan_short<Op, kReverse>(x, y,
                                                  [=](Vec<T> v) { return Op::combine(carry, v); });
  }
  Span first = span.slice(0, half_of(span)), second = span.slice(half_of(span), span.size);
  if (kReverse) std::swap(first, second);
  Vec<T> total = scan_halves<Op, kReverse>(first, x, y, carry);
  return Op::combine(total, scan_halves<Op, kReverse>(second, x, y, Op::combine(carry, total)));
}

// The `at` that a term receives. It loads `lanes` scalars, from scalar `index` on. The first of
// them belongs to the element in `slot`.
template <class T, bool kConsecutive>
struct Step {
  int64_t index, slot, lanes;

  RAGGED_INLINE Vec<T> operator()(const T* array) const {
    return lanes == kLanes<T> ? load(array + index) : load(array + index, lanes);
  }
  // The slot of each lane's element, minus `first`. In lanes past the span's end, it may wrap
  // around.
  RAGGED_INLINE Vec<Signed<T>> slots_from(int64_t first) const {
    auto slots = splat(Unsigned<T>(slot - first));
    if (kConsecutive) slots += lane_numbers<Unsigned<T>>(EachLane<T>{});
    return (Vec<Signed<T>>)slots;
  }
};

// A row of scalars. The lanes hold consecutive elements, and a fold gives its result in every lane.
template <class T>
struct ScalarSpan {
  using V = Vec<T>;
  static constexpr int64_t W = kLanes<T>, kOneLoop = 16 * W, kShort = 64 * W, stride = 1;
  int64_t start, size;
  // Whether a whole vector may be read and written past the span's end. That is safe if this thread
  // writes those slots afterwards, and is far quicker than a partial load or store.
  bool roomy = false;

  ScalarSpan slice(int64_t from, int64_t to) const { return {start + from, to - from}; }
  static bool stores_in_parts() { return false; }
  // These two read and write the span's entry in an array that has one element per row.
  static RAGGED_INLINE V load_one(const T* from) { return splat(*from); }
  template <class U>
  static RAGGED_INLINE void store_one(U* to, Vec<U> v) {
    *to = v[0];
  }
  static RAGGED_INLINE Step<T, true> at(int64_t i, int64_t lanes = W) { return {i, i, lanes}; }
  RAGGED_INLINE Step<T, true> at_end(int64_t i, int64_t n) const { return at(i, roomy ? W : n); }
  RAGGED_INLINE void store_end(T* to, V v, int64_t n) const {
    roomy ? store(to, v) : store(to, v, n);
  }

  // Whether Op must combine neighbours first. A product of floats must: if each lane multiplied
  // every W-th element, then the row 10, 0.1, 10, 0.1, ... would overflow.
  template <class Op>
  static constexpr bool kInOrder = std::is_floating_point_v<T> && std::is_same_v<Op, Prod<T>>;

  template <class Op, class U>
  static RAGGED_INLINE U finish(U v) {
    return kInOrder<Op> ? v : fold_lanes<Op>(v);
  }

  template <class Op, class F>
  RAGGED_INLINE auto fold_short(F term) const {
    auto prepare = [](auto v) { return kInOrder<Op> ? fold_lanes<Op>(v) : v; };
    int64_t i = start, n = size;
    auto step = [&](int k) { return prepare(term(at(i + k * W))); };
    const auto identity = splat(Op::kIdentity);
    auto total = identity;
    // The end of each loop costs a mispredicted branch, so only a long span uses the unrolled loop
    // too.
    if (n > kOneLoop) {
      for (; n > 4 * W; n -= 4 * W, i += 4 * W) {
        auto four = Op::combine(Op::combine(step(0), step(1)), Op::combine(step(2), step(3)));
        total = Op::combine(total, four);
      }
    }
    for (; n > W; n -= W, i += W) total = Op::combine(total, step(0));
    return Op::combine(total, prepare(keep_first(n, term(at_end(i, n)), identity)));
  }

  template <class Op, bool kReverse, class F>
  RAGGED_INLINE V scan_short(const T* x, T* y, F with_carry) const {
    const V identity = splat(Op::kIdentity);
    V total = identity;
    auto advance = [&](V v) {
      v = Op::combine(total, scan_lanes<Op, kReverse>(v));
      total = splat(v[kReverse ? 0 : W - 1]);
      return with_carry(v);
    };
    const int64_t whole = std::max<int64_t>(0, size - 1) & -W, rest = size - whole;
    auto partial_step = [&] {
      V v = keep_first(rest, at_end(start + whole, rest)(x), identity);
      store_end(y + start + whole, advance(v), rest);
    };
    if (kReverse) partial_step();
    for (int64_t done = 0; done < whole; done += W) {
      int64_t i = start + (kReverse ? whole - W - done : done);
      store(y + i, advance(load(x + i)));
    }
    if (!kReverse) partial_step();
    return total;
  }

  template <class F>
  RAGGED_INLINE void write(T* y, F term) const {
    int64_t i = start, n = size;
    for (; n > W; n -= W, i += W) store(y + i, term(at(i)));
    store_end(y + i, term(at_end(i, n)), n);
  }
};

// Up to one vector of a row's features. Each lane follows one feature, and the elements lie
// `stride` scalars apart. `start` counts scalars, and `slot` is the first element's slot.
template <class T>
struct FeatureSpan {
  using V = Vec<T>;
  static constexpr int64_t kShort = 64;
  int64_t start, size, stride, lanes, slot;

  FeatureSpan slice(int64_t from, int64_t to) const {
    return {at(from).index, to - from, stride, lanes, slot + from};
  }
  RAGGED_INLINE Step<T, false> at(int64_t i) const { return {start + i * stride, slot + i, lanes}; }
  bool stores_in_parts() const { return lanes < kLanes<T>; }
  RAGGED_INLINE V load_one(const T* from) const { return load(from, lanes); }
  template <class U>
  RAGGED_INLINE void store_one(U* to, Vec<U> v) const {
    store_fixed(to, v, lanes);
  }

  template <class Op, class U>
  static RAGGED_INLINE U finish(U v) {
    return v;
  }

  template <class Op, class F>
  RAGGED_INLINE auto fold_short(F term) const {
    auto total = splat(Op::kIdentity);
    int64_t i = 0;
    for (; i + 2 <= size; i += 2) {
      total = Op::combine(total, Op::combine(term(at(i)), term(at(i + 1))));
    }
    return i < size ? Op::combine(total, term(at(i))) : total;
  }

  template <class Op, bool kReverse, class F>
  RAGGED_INLINE V scan_short(const T* x, T* y, F with_carry) const {
    V total = splat(Op::kIdentity);
    for (int64_t i = 0; i < size; ++i) {
      const auto step = at(kReverse ? size - 1 - i : i);
      total = Op::combine(total, step(x));
      store_one(y + step.index, with_carry(total));
    }
    return total;
  }

  template <class F>
  RAGGED_INLINE void write(T* y, F term) const {
    for (int64_t i = 0; i < size; ++i) store_one(y + at(i).index, term(at(i)));
  }
};

// Calls visit(span, cell) for each span of a row. `cell` is the span's index in an array of shape
// [rows, width].
template <class T, class F>
RAGGED_INLINE void for_each_span(Row row, int64_t width, bool roomy, F visit) {
  if (width == 1) return visit(ScalarSpan<T>{row.slot, row.size, roomy}, row.index);
  for (int64_t feature = 0; feature < width; feature += kLanes<T>) {
    const int64_t lanes = std::min<int64_t>(kLanes<T>, width - feature);
    visit(FeatureSpan<T>{row.slot * width + feature, row.size, width, lanes, row.slot},
          row.index * width + feature);
  }
}

}  // namespace ragged
