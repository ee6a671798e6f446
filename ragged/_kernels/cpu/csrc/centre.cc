// The derivative of log_softmax, and its transpose. `shares` is the softmax. Within each row:
//
//   the derivative is  y - sum(shares * y), which centres y on its weighted mean;
//   the transpose is   y - shares * sum(y).
//
// One kernel does both steps, so that it writes a row's result while the row is still in the cache
// from the sum.
#include "ffi.h"
#include "row_walks.h"

namespace ragged {
namespace {

template <bool kTransposed, class T>
struct Centre {
  const T *shares, *y;
  T* out;

  RAGGED_INLINE auto terms() const {
    return [*this](auto at) { return kTransposed ? at(y) : at(shares) * at(y); };
  }

  template <class At>
  RAGGED_INLINE Vec<T> result(At at, Vec<T> sum) const {
    return at(y) - (kTransposed ? at(shares) * sum : sum);
  }

  RAGGED_INLINE void of_tiny(TinyRows<T> rows) const {
    const int64_t first = rows.chunk.slot;
    const Centre own{shares + first, y + first, out + first};
    typename TinyRows<T>::PerRow sums;
    typename TinyRows<T>::Slots repeated;
    rows.template fold<Sum<T>>(sums, [=](int64_t) { return own.terms(); });
    store(repeated + rows.chunk.slots(), Vec<T>{});
    rows.spread(sums, repeated);
    rows.write_slots(own.out, [&](auto at) { return own.result(at, at(repeated)); });
  }

  void run(Pool& pool, const Layout& layout) const {
    for_each_task(pool, layout, out, [*this, width = layout.width](RowReader rows) {
      for (Chunk chunk; rows.rows_left() > 0;) {
        rows.next(chunk);
        if (chunk.slots() == 0) continue;
        if (TinyRows<T>::suits(chunk, width)) {
          of_tiny({chunk});
          continue;
        }
        for_each_span<T>(chunk, width, [&](auto span, int64_t) {
          const Vec<T> sum = fold<Sum<T>>(span, terms());
          span.write(out, [&](auto at) { return result(at, sum); });
        });
      }
    });
  }
};

ffi::Error CentreRows(Pool pool, Offsets offsets, Buffer shares, Buffer y, Output out,
                      bool transposed) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, y, {shares, *out});
    prefer_huge_pages(*out);
    with_float(y, [&](auto zero) {
      using T = decltype(zero);
      const T *weights = data<T>(shares), *values = data<T>(y);
      if (transposed) return Centre<true, T>{weights, values, data<T>(*out)}.run(pool, layout);
      Centre<false, T>{weights, values, data<T>(*out)}.run(pool, layout);
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_centre, CentreRows,
                              bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<bool>("transposed"));

#pragma GCC visibility pop

}  // namespace ragged
