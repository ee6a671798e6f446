// The two ways to walk a row with vectors. Kernels are written once, for either span.
//
// Long spans are halved until they are short, so rounding error grows with the logarithm
// of the length. The order of operations depends on the span's size alone.
#pragma once

#include <algorithm>

#include "ops.h"

namespace ragged {

struct Unchanged {
  template <class V>
  RAGGED_INLINE V operator()(V v) const {
    return v;
  }
};

template <class Span>
int64_t half_of(Span span) {
  return (span.size / Span::kShort + 1) / 2 * Span::kShort;
}

template <class Op, class Span, class T, class F>
Vec<T> fold_halves(Span span, const T* x, F map) {
  if (span.size <= Span::kShort) return span.template fold_short<Op>(x, map);
  int64_t half = half_of(span);
  Vec<T> left = fold_halves<Op>(span.slice(0, half), x, map);
  return Op::combine(left, fold_halves<Op>(span.slice(half, span.size), x, map));
}

// Combines map(element) over the span.
template <class Op, class Span, class T, class F = Unchanged>
RAGGED_INLINE Vec<T> fold(Span span, const T* x, F map = {}) {
  return Span::template finish<Op>(span.size <= Span::kShort ? span.template fold_short<Op>(x, map)
                                                             : fold_halves<Op>(span, x, map));
}

// Writes the running results, each combined with carry, and returns the span's own total.
template <class Op, bool kReverse, class Span, class T>
Vec<T> scan_halves(Span span, const T* x, T* y, Vec<T> carry) {
  if (span.size <= Span::kShort) {
    return span.template scan_short<Op, kReverse>(x, y,
                                                  [=](Vec<T> v) { return Op::combine(carry, v); });
  }
  Span first = span.slice(0, half_of(span)), second = span.slice(half_of(span), span.size);
  if (kReverse) std::swap(first, second);
  Vec<T> total = scan_halves<Op, kReverse>(first, x, y, carry);
  return Op::combine(total, scan_halves<Op, kReverse>(second, x, y, Op::combine(carry, total)));
}

template <class Op, bool kReverse, class Span, class T>
RAGGED_INLINE void scan(Span span, const T* x, T* y) {
  if (span.size <= Span::kShort) {
    span.template scan_short<Op, kReverse>(x, y, Unchanged{});
  } else {
    scan_halves<Op, kReverse>(span, x, y, splat(Op::kIdentity));
  }
}

// A row of scalars. The lanes hold consecutive elements, and a fold fills every lane.
template <class T>
struct ScalarSpan {
  using V = Vec<T>;
  static constexpr int64_t W = kLanes<T>, kShort = 32 * W, stride = 1;
  int64_t start, size;

  ScalarSpan slice(int64_t from, int64_t to) const { return {start + from, to - from}; }
  static RAGGED_INLINE V load_one(const T* from) { return splat(*from); }
  static RAGGED_INLINE void store_one(T* to, V v) { *to = v[0]; }

  // A product multiplies neighbours first: lanes that each held every W-th element
  // would overflow on 10, 0.1, 10, 0.1, ...
  template <class Op>
  static constexpr bool kInOrder = std::is_floating_point_v<T> && std::is_same_v<Op, Prod<T>>;

  template <class Op>
  static RAGGED_INLINE V finish(V v) {
    return kInOrder<Op> ? v : fold_lanes<Op>(v);
  }

  template <class Op, class F>
  RAGGED_INLINE V fold_short(const T* x, F map) const {
    auto prepare = [](V v) { return kInOrder<Op> ? fold_lanes<Op>(v) : v; };
    const T* p = x + start;
    auto at = [&](int k) { return prepare(map(load(p + k * W))); };
    const V identity = splat(Op::kIdentity);
    V total = identity;
    int64_t n = size;
    for (; n > 4 * W; n -= 4 * W, p += 4 * W) {
      total = Op::combine(total, Op::combine(Op::combine(at(0), at(1)), Op::combine(at(2), at(3))));
    }
    for (; n > W; n -= W, p += W) total = Op::combine(total, at(0));
    return Op::combine(total, prepare(first_lanes<T>(n) ? map(load(p, n)) : identity));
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
    const int64_t whole = size == 0 ? 0 : (size - 1) / W * W, rest = size - whole;
    auto partial_step = [&] {
      V v = first_lanes<T>(rest) ? load(x + start + whole, rest) : identity;
      store(y + start + whole, advance(v), rest);
    };
    if (kReverse) partial_step();
    for (int64_t i = 0; i < whole; i += W) {
      int64_t at = start + (kReverse ? whole - W - i : i);
      store(y + at, advance(load(x + at)));
    }
    if (!kReverse) partial_step();
    return total;
  }

  template <class F>
  RAGGED_INLINE void transform(const T* x, T* y, F map) const {
    int64_t at = start, n = size;
    for (; n > W; n -= W, at += W) store(y + at, map(load(x + at)));
    store(y + at, map(load(x + at, n)), n);
  }

  RAGGED_INLINE void fill(T* y, V v) const {
    int64_t at = start, n = size;
    for (; n > W; n -= W, at += W) store(y + at, v);
    store(y + at, v, n);
  }
};

// A few features of a row. Each lane follows one feature, `stride` scalars apart.
template <class T>
struct FeatureSpan {
  using V = Vec<T>;
  static constexpr int64_t kShort = 32;
  int64_t start, size, stride, lanes;

  FeatureSpan slice(int64_t from, int64_t to) const { return {at(from), to - from, stride, lanes}; }
  int64_t at(int64_t position) const { return start + position * stride; }
  RAGGED_INLINE V load_one(const T* from) const { return load(from, lanes); }
  RAGGED_INLINE void store_one(T* to, V v) const { store(to, v, lanes); }

  template <class Op>
  static RAGGED_INLINE V finish(V v) {
    return v;
  }

  template <class Op, class F>
  RAGGED_INLINE V fold_short(const T* x, F map) const {
    auto element = [&](int64_t i) { return map(load_one(x + at(i))); };
    V total = splat(Op::kIdentity);
    int64_t i = 0;
    for (; i + 2 <= size; i += 2) total = Op::combine(total, Op::combine(element(i), element(i + 1)));
    return i < size ? Op::combine(total, element(i)) : total;
  }

  template <class Op, bool kReverse, class F>
  RAGGED_INLINE V scan_short(const T* x, T* y, F with_carry) const {
    V total = splat(Op::kIdentity);
    for (int64_t i = 0; i < size; ++i) {
      int64_t index = at(kReverse ? size - 1 - i : i);
      total = Op::combine(total, load_one(x + index));
      store_one(y + index, with_carry(total));
    }
    return total;
  }

  template <class F>
  RAGGED_INLINE void transform(const T* x, T* y, F map) const {
    for (int64_t i = 0; i < size; ++i) store_one(y + at(i), map(load_one(x + at(i))));
  }

  RAGGED_INLINE void fill(T* y, V v) const {
    for (int64_t i = 0; i < size; ++i) store_one(y + at(i), v);
  }
};

// Calls visit(span, first_feature) for the spans that cover `size` elements from `slot` on.
template <class T, class F>
RAGGED_INLINE void for_each_span(int64_t slot, int64_t size, int64_t width, F visit) {
  if (width == 1) return visit(ScalarSpan<T>{slot, size}, int64_t{0});
  for (int64_t feature = 0; feature < width; feature += kLanes<T>) {
    int64_t lanes = std::min<int64_t>(kLanes<T>, width - feature);
    visit(FeatureSpan<T>{slot * width + feature, size, width, lanes}, feature);
  }
}

}  // namespace ragged
