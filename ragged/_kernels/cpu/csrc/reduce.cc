// Reduces each row to one element: from [*batch, capacity, width] to [*batch, rows, width].
//
// A row is folded a vector at a time. A long row is folded in halves, so that rounding errors stay
// small. The end of a short row costs more than its elements do, so several short rows are folded
// side by side. A very long row is cut into pieces for the threads to share, and the results of the
// pieces are then folded in turn.
//
// The same loops give logsumexp, the deviations behind var, and the positions behind argmax.
#include "dispatch.h"
#include "softmax_weights.h"
#include "widened_input.h"

namespace ragged {
namespace {

// A reducer says what `reduce` computes. This one folds term(element, centre, position) along each
// row with Op, or the elements themselves if Term is nullptr_t. `centres` is null, or has one
// element per row.
template <class Op, class T, class Term>
struct Fold {
  using Operation = Op;
  using Merge = Fold<Op, ValueOf<Op>, std::nullptr_t>;  // Folds the results of a row's pieces.
  static constexpr auto kEmpty = Op::kIdentity;
  static constexpr bool kBuffersSlots = false;  // Whether side_by_side needs a TinyRows::Slots.
  const T* centres = nullptr;
  Term term = {};

  RAGGED_INLINE auto terms(const T* x, [[maybe_unused]] Vec<T> centre,
                           [[maybe_unused]] int64_t first) const {
    if constexpr (std::is_null_pointer_v<Term>) {
      return elements(x);
    } else {
      return [=, term = term](auto at) { return term(at(x), centre, at.slots_from(first)); };
    }
  }

  // `first` is the first slot of the whole row. For a piece of a long row, it lies before the span.
  template <class Span>
  RAGGED_INLINE auto of_span(Span span, const T* x, int64_t cell, int64_t first) const {
    return fold<Op>(span, terms(x, centres ? span.load_one(centres + cell) : Vec<T>{}, first));
  }

  // Whether each step is just a load and Op, in any order. EvenRows and fold_wide need that.
  static constexpr bool kIsCheap =
      std::is_null_pointer_v<Term> && !ScalarSpan<T>::template kInOrder<Op>;

  template <class Rows>
  RAGGED_INLINE void side_by_side(Rows rows, const T* x, ValueOf<Op>* out) const {
    typename TinyRows<ValueOf<Op>>::PerRow results;
    const Chunk& chunk = rows.chunk;
    rows.template fold<Op>(results, [&](int64_t i) {
      const T centre = centres && i < chunk.count ? centres[chunk.index + i] : T{};
      return terms(x, splat(centre), chunk.bounds[i]);
    });
    std::copy_n(results, chunk.count, out);
  }
};

// The reducer for logsumexp, which takes two folds: the peak, and then the sum of exp(x - peak).
template <class T>
struct Fold<LogSumExp<T>, T, std::nullptr_t> {
  using Merge = Fold;
  static constexpr T kEmpty = kLowest<T>;
  static constexpr bool kIsCheap = false, kBuffersSlots = true;

  template <class Span>
  RAGGED_INLINE Vec<T> of_span(Span span, const T* x, int64_t, int64_t) const {
    return Weights<T>::of(span, x).logsumexp();
  }

  RAGGED_INLINE void side_by_side(TinyRows<T> rows, const T* x, T* out) const {
    const TinyWeights<T> found(rows, x);
    rows.write_rows(out, [&](auto at) { return found.of_rows(at).logsumexp(); });
  }
};

// fold_wide folds this many vectors of features at once. With one vector at a time, a wide row
// would be read in strides, and not in the order in which it lies in memory.
constexpr int kVectors = 8;

template <class Op, class T>
RAGGED_ONCE void fold_wide(const T* x, int64_t size, int64_t width, T* out) {
  constexpr int64_t W = kLanes<T>;
  Vec<T> totals[kVectors];
  auto add = [&](const T* element) {
#pragma GCC unroll 8
    for (int k = 0; k < kVectors; ++k) totals[k] = Op::combine(totals[k], load(element + k * W));
  };
  std::fill_n(totals, kVectors, splat(Op::kIdentity));
  if (size <= FeatureSpan<T>::kShort) {
    for (int64_t i = 0; i < size; ++i) add(x + i * width);
  } else {
    T half[kVectors * W];
    fold_wide<Op>(x, size / 2, width, half), add(half);
    fold_wide<Op>(x + size / 2 * width, size - size / 2, width, half), add(half);
  }
#pragma GCC unroll 8
  for (int k = 0; k < kVectors; ++k) store(out + k * W, totals[k]);
}

// Reduces `part`, which is the row `whole` or a piece of it, into row `part.index` of `out`. `x`
// points at slot `base`.
template <class Reducer, class T, class U>
RAGGED_ONCE void reduce_row(Reducer reducer, Row part, Row whole, int64_t width, bool roomy,
                            const T* x, int64_t base, U* out) {
  if constexpr (Reducer::kIsCheap) {
    if (constexpr int64_t kWide = kVectors * kLanes<T>; width % kWide == 0) {
      for (int64_t feature = 0; feature < width; feature += kWide) {
        fold_wide<typename Reducer::Operation>(x + (part.slot - base) * width + feature, part.size,
                                               width, out + part.index * width + feature);
      }
      return;
    }
  }
  for_each_span<T>({part.index, part.slot - base, part.size}, width, roomy,
                   [=](auto span, int64_t cell) {
                     // The cell of the whole row, where its centre is.
                     const int64_t own = cell + (whole.index - part.index) * width;
                     span.store_one(out + cell, reducer.of_span(span, x, own, whole.slot - base));
                   });
}

template <class Reducer, class T, class U>
void reduce(Pool& pool, const Layout& layout, Reducer reducer, WidenedInput<T> source, U* out) {
  const int64_t width = layout.width;
  const LongRows long_rows =
      for_each_chunk<T>(pool, layout, nullptr, 1, [=](Chunk& chunk) RAGGED_ONCE {
        if (chunk.slots() == 0) {
          return void(std::fill_n(out + chunk.index * width, chunk.count * width, Reducer::kEmpty));
        }
        const auto x = source.read(chunk.slot * width, chunk.slots() * width);
        chunk.room = x.room;
        if constexpr (Reducer::kIsCheap) {
          if (width == 1 && chunk.count >= kLanes<T> && !TinyRows<T>::suits(chunk, width)) {
            if (const EvenRows<T> rows(chunk); rows.is_worthwhile()) {
              return reducer.side_by_side(rows, x.data, out + chunk.index);
            }
          }
        }
        // A reducer with no buffer to overflow can treat rows of any length as tiny.
        if (Reducer::kBuffersSlots ? TinyRows<T>::suits(chunk, width)
                                   : width == 1 && is_roomy<T>(chunk) && chunk.count > 1) {
          return reducer.side_by_side(TinyRows<T>{chunk}, x.data, out + chunk.index);
        }
        const bool roomy = is_roomy<T>(chunk);
        for (int64_t i = 0; i < chunk.count; ++i) {
          reduce_row(reducer, chunk.row(i), chunk.row(i), width, roomy, x.data, chunk.slot, out);
        }
      });
  std::vector<U> partial(long_rows.pieces.size() * width);
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    const Row part = piece.part;
    const auto x = source.read(part.slot * width, part.size * width);
    reduce_row(reducer, part, piece.whole, width, false, x.data, part.slot, partial.data());
  });
  for (const Row& row : long_rows.rows) {
    reduce_row(typename Reducer::Merge{}, row, row, width, false, partial.data(), 0, out);
  }
}

// `where` may be null. Otherwise it has one flag per element, or one per scalar.
ffi::Error run(Pool pool, Offsets offsets, Buffer x, const Buffer* where, Buffer out,
               std::string_view op) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {});
    require_per_row(offsets, x, out);
    const size_t flags = where ? where->element_count() : x.element_count();
    const int64_t flag_width = flags == x.element_count() ? 1 : layout.width;
    require(x.element_count() == 0 || flags * flag_width == x.element_count(), "shape");
    require(!where || where->element_type() == ffi::PRED, "dtype");
    prefer_huge_pages(out);
    with_op(op, out, [&](auto operation, auto zero) {
      using T = decltype(zero);
      WidenedInput<T> input(x);
      if (where) input = input.only_where(data<uint8_t>(*where), flag_width, operation.kIdentity);
      reduce(pool, layout, Fold<decltype(operation), T, std::nullptr_t>{}, input, data<T>(out));
    });
  });
}

ffi::Error Reduce(Pool pool, Offsets offsets, Buffer x, Output out, std::string_view op) {
  return run(pool, offsets, x, nullptr, *out, op);
}

ffi::Error ReduceWhere(Pool pool, Offsets offsets, Buffer x, Buffer where, Output out,
                       std::string_view op) {
  return run(pool, offsets, x, &where, *out, op);
}

ffi::Error Logsumexp(Pool pool, Offsets offsets, Buffer x, Output out) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {});
    require_per_row(offsets, x, *out);
    prefer_huge_pages(*out);
    with_float(*out, [&](auto zero) {
      using T = decltype(zero);
      reduce(pool, layout, Fold<LogSumExp<T>, T, std::nullptr_t>{}, WidenedInput<T>(x),
             data<T>(*out));
    });
  });
}

// Each row's sum of x - centre, or of (x - centre)**2.
ffi::Error Deviation(Pool pool, Offsets offsets, Buffer x, Buffer centres, Output out,
                     bool squared) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {});
    require_per_row(offsets, x, centres), require_per_row(offsets, x, *out);
    require(centres.element_type() == out->element_type(), "dtype");
    with_float(centres, [&](auto zero) {
      using T = decltype(zero);
      auto term = [squared](Vec<T> v, Vec<T> centre, auto) {
        return squared ? (v - centre) * (v - centre) : v - centre;
      };
      const Fold<Sum<T>, T, decltype(term)> reducer{data<const T>(centres), term};
      reduce(pool, layout, reducer, WidenedInput<T>(x), data<T>(*out));
    });
  });
}

// Each row's first position that holds its target or NaN. If there is none, the highest integer.
ffi::Error Find(Pool pool, Offsets offsets, Buffer x, Buffer targets, Output out) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {});
    require_per_row(offsets, x, targets), require_per_row(offsets, x, *out);
    with_number(targets, [&](auto zero) {
      using T = decltype(zero);
      using Position = Signed<T>;
      require(out->element_type() == kDtype<Position>, "dtype");
      auto term = [](Vec<T> v, Vec<T> target, Vec<Position> positions) {
        return ((v == target) | (v != v)) ? positions : splat(kHighest<Position>);
      };
      const Fold<Min<Position>, T, decltype(term)> reducer{data<const T>(targets), term};
      reduce(pool, layout, reducer, WidenedInput<T>(x), data<Position>(*out));
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_reduce, Reduce,
                              bind_rows().Ret<Buffer>().Attr<std::string_view>("op"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_reduce_where, ReduceWhere,
                              bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<std::string_view>("op"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_logsumexp, Logsumexp, bind_rows().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_deviation, Deviation,
                              bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<bool>("squared"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_find, Find, bind_rows().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
