// Softmax, and the two products with it that derivatives need.
//
// Each finds a row's peak, sums exp(x - peak), and writes its result while the row is still in
// the cache. Tiny rows share one exp per vector of elements, because most lanes would be idle.
#include "ffi.h"
#include "softmax_weights.h"

namespace ragged {
namespace {

// Cutting a row costs a second exp, which only a very long one repays.
constexpr int64_t kMostPieces = 4;

// Softmax times the row's factor, if there are `factors`. Or else its logarithm.
template <bool kLog, class T>
struct Softmax {
  using V = Vec<T>;
  const T *x, *factors;
  T* out;

  template <class Span>
  RAGGED_INLINE V scale(Span span, int64_t cell, Weights<T> weights) const {
    return factors ? weights.scale() * span.load_one(factors + cell) : weights.scale();
  }

  template <class Span>
  RAGGED_INLINE void write(Span span, int64_t cell, Weights<T> weights) const {
    const V peak = weights.peak, by = kLog ? weights.log_scale() : scale(span, cell, weights);
    // Subtracting the peak first keeps the digits that x - logsumexp would round away.
    span.write(out, [=, x = x](auto at) {
      return kLog ? below(at(x), peak) + by : relative_weight(at(x), peak) * by;
    });
  }

  template <class Span>
  RAGGED_INLINE void of_span(Span span, int64_t cell) const {
    // Reading back what was stored in parts would stall for longer than a second exp takes.
    if (kLog || span.stores_in_parts()) return write(span, cell, Weights<T>::of(span, x));
    const V peak = fold<Peak<T>>(span, elements(x));  // Keeping the weights saves a second exp.
    span.write(out, [=, x = x](auto at) { return relative_weight(at(x), peak); });
    const V by = scale(span, cell, {peak, fold<Sum<T>>(span, elements(out))});
    span.write(out, [=, out = out](auto at) { return at(out) * by; });
  }

  RAGGED_INLINE void of_tiny(TinyRows<T> rows) const {
    const T* from = x + rows.batch.slot;
    const T* own = factors ? factors + rows.batch.index : nullptr;
    TinyWeights<T> found(rows, from);
    rows.write_rows(found.totals, [&](auto at) {
      const Weights<T> weights = found.of_rows(at);
      return kLog ? weights.log_scale() : own ? weights.scale() * at(own) : weights.scale();
    });
    T* by = kLog ? found.weights : found.slot_peaks;  // Whichever is no longer needed.
    rows.spread(found.totals, by);
    rows.write_slots(out + rows.batch.slot, [&](auto at) {
      return kLog ? below(at(from), at(found.slot_peaks)) + at(by) : at(found.weights) * at(by);
    });
  }
};

template <bool kLog, class T>
void softmax(Pool& pool, const Layout& layout, Softmax<kLog, T> kernel) {
  const int64_t width = layout.width;
  const LongRows long_rows =
      for_each_batch(pool, layout, kernel.out, kMostPieces, [=](const Batch& batch) RAGGED_ONCE {
        if (batch.slots() == 0) return;
        if (TinyRows<T>::suits(batch, width)) return kernel.of_tiny({batch});
        for_each_span<T>(batch, width,
                         [=](auto span, int64_t cell) { kernel.of_span(span, cell); });
      });
  std::vector<T> peaks(long_rows.pieces.size() * width), totals(peaks.size());
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    for_each_span<T>(piece.part, width, false, [&](auto span, int64_t cell) {
      const auto weights = Weights<T>::of(span, kernel.x);
      span.store_one(&peaks[cell], weights.peak), span.store_one(&totals[cell], weights.total);
    });
  });
  for (const Row& row : long_rows.rows) {  // Gives each piece the weights of its whole row.
    for_each_span<T>(row, width, false, [&](auto span, int64_t) {
      const Vec<T> peak = fold<Peak<T>>(span, elements(peaks.data()));
      const Vec<T> total = fold<Sum<T>>(span, [&](auto at) {
        return at(totals.data()) * relative_weight(at(peaks.data()), peak);
      });
      span.write(peaks.data(), [=](auto) { return peak; });
      span.write(totals.data(), [=](auto) { return total; });
    });
  }
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    for_each_span<T>(piece.part, width, false, [&](auto span, int64_t cell) {
      const Weights<T> weights{span.load_one(&peaks[cell]), span.load_one(&totals[cell])};
      kernel.write(span, cell + (piece.whole.index - piece.part.index) * width, weights);
    });
  });
}

ffi::Error PlainSoftmax(Pool pool, Offsets offsets, Buffer x, Output out, bool log) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {*out});
    prefer_huge_pages(*out);
    with_float(x, [&](auto zero) {
      using T = decltype(zero);
      if (log) return softmax<true, T>(pool, layout, {data<T>(x), nullptr, data<T>(*out)});
      softmax<false, T>(pool, layout, {data<T>(x), nullptr, data<T>(*out)});
    });
  });
}

ffi::Error ScaledSoftmax(Pool pool, Offsets offsets, Buffer x, Buffer per_row, Output out) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {*out}, &per_row);
    prefer_huge_pages(*out);
    with_float(x, [&](auto zero) {
      using T = decltype(zero);
      softmax<false, T>(pool, layout, {data<T>(x), data<T>(per_row), data<T>(*out)});
    });
  });
}

// The sum of softmax(x) * y.
ffi::Error SoftmaxDot(Pool pool, Offsets offsets, Buffer logits, Buffer values, Output out) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, logits, {values}, &*out);
    with_float(logits, [&](auto zero) {
      using T = decltype(zero);
      const T *x = data<T>(logits), *y = data<T>(values);
      for_each_row<T>(pool, layout, nullptr,
                      [=, width = layout.width, to = data<T>(*out)](Row row) {
                        for_each_span<T>(row, width, false, [=](auto span, int64_t cell) {
                          const auto weights = Weights<T>::of(span, x);
                          auto term = [=, peak = weights.peak, scale = weights.scale()](auto at) {
                            return relative_weight(at(x), peak) * scale * at(y);
                          };
                          span.store_one(to + cell, fold<Sum<T>>(span, term));
                        });
                      });
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_softmax, PlainSoftmax,
                              bind_rows().Ret<Buffer>().Attr<bool>("log"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_scaled_softmax, ScaledSoftmax,
                              bind_rows().Arg<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_softmax_dot, SoftmaxDot,
                              bind_rows().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
