// Running results along each row.
//
// A vector is scanned in a few shifts, and then combined with the total so far. A very long row
// takes two passes so that threads can share it: one for the total of each piece, and one that
// scans each piece from the total of those before it.
#include "dispatch.h"
#include "row_walks.h"

namespace ragged {
namespace {

// Cutting a row costs a second pass over it, which only a very long one repays.
constexpr int64_t kMostPieces = 4;

// `carry` is the result of the pieces that come before, or null. `kQuick` inlines the
// case of a short span with no carry.
template <class Op, bool kReverse, bool kQuick, class Span, class T>
RAGGED_INLINE void scan_span(Span span, bool exclusive, const T* x, T* y, const T* carry) {
  const Vec<T> before = carry ? span.load_one(carry) : splat(Op::kIdentity);
  T* first = nullptr;
  if (exclusive) {  // An inclusive scan of all but the last element, which lands one slot later.
    if (span.size == 0) return;
    span.size -= 1;
    first = y + span.start + (kReverse ? span.size * span.stride : 0);
    kReverse ? void(x += span.stride) : void(y += span.stride);
  }
  if (kQuick && span.size <= Span::kShort) {
    span.template scan_short<Op, kReverse>(x, y, [](Vec<T> v) { return v; });
  } else {
    scan_halves<Op, kReverse>(span.slice(0, span.size), x, y, before);
  }
  if (first) span.store_one(first, before);
}

template <class Op, bool kReverse, class T>
RAGGED_ONCE void scan_row(Row row, int64_t width, bool exclusive, const T* x, T* out,
                          const T* carries) {
  for_each_span<T>(row, width, false, [=](auto span, int64_t cell) {
    scan_span<Op, kReverse, false>(span, exclusive, x, out, carries ? carries + cell : nullptr);
  });
}

template <class Op, class T>
RAGGED_ONCE void total_of(Row row, int64_t width, const T* x, T* out) {
  for_each_span<T>(row, width, false, [=](auto span, int64_t cell) {
    span.store_one(out + cell, span.template finish<Op>(fold_halves<Op>(span, elements(x))));
  });
}

template <class Op, bool kReverse, class T>
void scan(Pool& pool, const Layout& layout, bool exclusive, const T* x, T* out) {
  const int64_t width = layout.width;
  const T* const none = nullptr;
  const LongRows long_rows =
      for_each_batch(pool, layout, out, kMostPieces, [=](const Batch& batch) RAGGED_ONCE {
        if (batch.slots() == 0) return;
        const bool quick = width == 1 && is_roomy<T>(batch);
        for (int64_t i = 0; i < batch.count; ++i) {
          const Row row = batch.row(i);
          if (quick) {
            scan_span<Op, kReverse, true>(ScalarSpan<T>{row.slot, row.size, true}, exclusive, x,
                                          out, none);
          } else {
            scan_row<Op, kReverse>(row, width, exclusive, x, out, none);
          }
        }
      });
  std::vector<T> totals(long_rows.pieces.size() * width), carries(totals.size());
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    total_of<Op>(piece.part, width, x, totals.data());
  });
  for (const Row& row : long_rows.rows) {
    scan_row<Op, kReverse>(row, width, true, totals.data(), carries.data(), none);
  }
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    scan_row<Op, kReverse>(piece.part, width, exclusive, x, out, carries.data());
  });
}

// Along each row: state = decay * state + input, where the first state is the first input. The
// result is each state, or if `exclusive` the one before it. `count` features go side by side.
template <int64_t kMost, class T>
RAGGED_INLINE void recur(int64_t size, int64_t at, int64_t step, int64_t count, bool exclusive,
                         const T* decay, const T* input, T* out) {
  double states[kMost];  // A float32 state would drift on long rows.
  for (int64_t k = 0; k < count; ++k) {
    states[k] = input[at + k];
    out[at + k] = exclusive ? 0 : input[at + k];
  }
  if (exclusive && size > 1) {  // All but the last result land one slot later.
    for (int64_t k = 0; k < count; ++k) out[at + step + k] = input[at + k];
  }
  const int64_t later = exclusive ? step : 0;
  for (int64_t i = 1 + exclusive; i < size; ++i) {
    at += step;
    for (int64_t k = 0; k < count; ++k) {
      out[at + later + k] = T(states[k] = decay[at + k] * states[k] + input[at + k]);
    }
  }
}

template <class T>
void recurrence(Pool& pool, const Layout& layout, bool reverse, bool exclusive, const T* decay,
                const T* input, T* out) {
  constexpr int64_t kMost = 256;
  const int64_t width = layout.width, step = reverse ? -width : width;
  for_each_row(pool, layout, out, [=](Row row) {
    if (row.size == 0) return;
    const int64_t at = (reverse ? row.slot + row.size - 1 : row.slot) * width;
    if (width == 1) return recur<1>(row.size, at, step, 1, exclusive, decay, input, out);
    for (int64_t k = 0; k < width; k += kMost) {
      recur<kMost>(row.size, at + k, step, std::min(kMost, width - k), exclusive, decay, input,
                   out);
    }
  });
}

ffi::Error Scan(Pool pool, Offsets offsets, Buffer x, Output out, std::string_view op, bool reverse,
                bool exclusive) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {*out});
    prefer_huge_pages(*out);
    auto run = [&](auto operation, auto zero) {
      using Op = decltype(operation);
      using T = decltype(zero);
      if (reverse) return scan<Op, true>(pool, layout, exclusive, data<const T>(x), data<T>(*out));
      scan<Op, false>(pool, layout, exclusive, data<const T>(x), data<T>(*out));
    };
    if (op != "logsumexp") return with_op(op, x, run);
    with_float(x, [&](auto zero) { run(LogSumExp<decltype(zero)>{}, zero); });
  });
}

ffi::Error Recurrence(Pool pool, Offsets offsets, Buffer decay, Buffer input, Output out,
                      bool reverse, bool exclusive) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, input, {decay, *out});
    prefer_huge_pages(*out);
    with_float(input, [&](auto zero) {
      using T = decltype(zero);
      recurrence(pool, layout, reverse, exclusive, data<const T>(decay), data<const T>(input),
                 data<T>(*out));
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_scan, Scan,
    bind_rows().Ret<Buffer>().Attr<std::string_view>("op").Attr<bool>("reverse").Attr<bool>(
        "exclusive"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_recurrence, Recurrence,
    bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<bool>("reverse").Attr<bool>("exclusive"));

#pragma GCC visibility pop

}  // namespace ragged
