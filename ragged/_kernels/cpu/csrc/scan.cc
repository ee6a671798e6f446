// Running sums, products, maxima, minima and logsumexps along each row.
//
// Each vector is scanned with a few shifts of its lanes, and then combined with the total of the
// vectors before it. A very long row is cut into pieces and read twice, so that threads can share
// it. The first pass finds the total of each piece. The second scans each piece, starting from its
// "carry": the total of the pieces before it.
#include "dispatch.h"
#include "row_walks.h"

namespace ragged {
namespace {

// A row of up to this many pieces stays whole, because cutting it costs a second pass.
constexpr int64_t kMostPieces = 4;

// `carry` may be null. With kQuick it must be, and the scan of a short span is then inlined.
template <class Op, bool kReverse, bool kQuick, class Span, class T>
RAGGED_INLINE void scan_span(Span span, bool exclusive, const T* x, T* y, const T* carry) {
  const Vec<T> before = carry ? span.load_one(carry) : splat(Op::kIdentity);
  T* first = nullptr;
  // An exclusive scan is an inclusive scan of all but the last element, written one slot later.
  if (exclusive) {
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
RAGGED_ONCE void fold_row(Row row, int64_t width, const T* x, T* out) {
  for_each_span<T>(row, width, false, [=](auto span, int64_t cell) {
    span.store_one(out + cell, span.template finish<Op>(fold_halves<Op>(span, elements(x))));
  });
}

template <class Op, bool kReverse, class T>
void scan(Pool& pool, const Layout& layout, bool exclusive, const T* x, T* out) {
  const int64_t width = layout.width;
  const T* const none = nullptr;
  const LongRows long_rows =
      for_each_chunk(pool, layout, out, kMostPieces, [=](const Chunk& chunk) RAGGED_ONCE {
        if (chunk.slots() == 0) return;
        const bool quick = width == 1 && is_roomy<T>(chunk);
        for (int64_t i = 0; i < chunk.count; ++i) {
          const Row row = chunk.row(i);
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
    fold_row<Op>(piece.part, width, x, totals.data());
  });
  for (const Row& row : long_rows.rows) {
    scan_row<Op, kReverse>(row, width, true, totals.data(), carries.data(), none);
  }
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    scan_row<Op, kReverse>(piece.part, width, exclusive, x, out, carries.data());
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

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_scan, Scan,
    bind_rows().Ret<Buffer>().Attr<std::string_view>("op").Attr<bool>("reverse").Attr<bool>(
        "exclusive"));

#pragma GCC visibility pop

}  // namespace ragged
