// Softmax and log_softmax within each row.
//
// The kernel finds a row's maximum (its "peak"), sums exp(x - peak), and writes the results while
// the row is still in the cache. The results of softmax are called "shares". The derivatives of
// log_softmax and logsumexp need them, so one call can give them too, without a second exp.
//
// There are four paths, by the length of the rows:
//
// - Tiny rows would leave most lanes idle, so exp runs over a chunk's elements, ignoring the rows.
// - Short rows go through each step several at a time, so that the CPU need not wait for one row's
//   division or logarithm.
// - Longer rows go one at a time.
// - Very long rows are cut into pieces for the threads. One pass finds each piece's peak and sum,
//   those are merged, and a second pass writes.
#include "ffi.h"
#include "softmax_weights.h"

namespace ragged {
namespace {

// A row of up to this many pieces stays whole, because cutting it costs a second exp per element.
constexpr int64_t kMostPieces = 32;
// An element takes about this many times as long as in a sum, so a task has fewer of them.
constexpr int64_t kExpCost = 8;

// Writes whichever of `shares`, `logs` and `logsumexps` are not null.
template <class T>
struct Softmax {
  using V = Vec<T>;
  static constexpr int64_t W = kLanes<T>;
  const T* x;
  T *shares, *logs, *logsumexps;

  // (x - peak) + by. Computing x - logsumexp would lose digits when the peak is large.
  template <class Span>
  RAGGED_INLINE void write_logs(Span span, V peak, V by) const {
    span.write(logs, [=, x = x](auto at) { return minus_peak(at(x), peak) + by; });
  }

  template <class Span>
  RAGGED_INLINE void write_all_but_shares(Span span, int64_t cell, Weights<T> weights) const {
    if (logs) write_logs(span, weights.peak, weights.log_scale());
    if (logsumexps) span.store_one(logsumexps + cell, weights.logsumexp());
  }

  template <class Span>
  RAGGED_INLINE void write_shares(Span span, Weights<T> weights) const {
    span.write(shares, [x = x, peak = weights.peak, by = weights.scale()](auto at) {
      return relative_weight(at(x), peak) * by;
    });
  }

  template <class Span>
  RAGGED_INLINE void of_span(Span span, int64_t cell) const {
    // The usual path stores exp(x - peak) and reads it back. After a partial store, that read would
    // stall for longer than it takes to compute exp again.
    if (!shares || span.stores_in_parts()) {
      const auto weights = Weights<T>::of(span, x);
      if (shares) write_shares(span, weights);
      return write_all_but_shares(span, cell, weights);
    }
    const V peak = fold<Peak<T>>(span, elements(x));
    span.write(shares, [=, x = x](auto at) { return relative_weight(at(x), peak); });
    const Weights<T> weights{peak, fold<Sum<T>>(span, elements(shares))};
    span.write(shares, [by = weights.scale(), w = shares](auto at) { return at(w) * by; });
    write_all_but_shares(span, cell, weights);
  }

  RAGGED_INLINE void of_tiny(TinyRows<T> rows) const {
    const Chunk& chunk = rows.chunk;
    const T* from = x + chunk.slot;
    const TinyWeights<T> found(rows, from);
    typename TinyRows<T>::PerRow per_row;
    typename TinyRows<T>::Slots by;
    store(by + chunk.slots(), V{});
    if (shares) {
      rows.write_rows(per_row, [&](auto at) { return found.of_rows(at).scale(); });
      rows.spread(per_row, by);
      rows.write_slots(shares + chunk.slot, [&](auto at) { return at(found.weights) * at(by); });
    }
    if (logs) {
      rows.write_rows(per_row, [&](auto at) { return found.of_rows(at).log_scale(); });
      rows.spread(per_row, by);
      rows.write_slots(logs + chunk.slot, [&](auto at) {
        return minus_peak(at(from), at(found.slot_peaks)) + at(by);
      });
    }
    if (logsumexps) {
      rows.write_rows(logsumexps + chunk.index,
                      [&](auto at) { return found.of_rows(at).logsumexp(); });
    }
  }

  RAGGED_INLINE void of_short(EvenRows<T> even) const {
    const Chunk& chunk = even.chunk;
    ShortWeights<T> found(even, x + chunk.slot);
    for (int64_t first = 0; first < chunk.count; first += W) {
      const Weights<T> weights = found.of_rows(first);
      const V scale = weights.scale(), log_scale = weights.log_scale();
      const int64_t count = std::min(W, chunk.count - first);
      if (logsumexps) store_fixed(logsumexps + chunk.index + first, weights.logsumexp(), count);
      for (int64_t i = 0; i < count; ++i) {
        const Row row = chunk.row(first + i);
        const T* kept = found.kept(first, i);
        const V peak = splat(weights.peak[i]), by = splat(scale[i]), add = splat(log_scale[i]);
        // One loop for both results, because each loop's end is a mispredicted branch.
        for (int64_t at = row.slot; at < row.slot + row.size; at += W, kept += W) {
          if (shares) store(shares + at, load(kept) * by);
          if (logs) store(logs + at, minus_peak(load(x + at), peak) + add);
        }
      }
    }
  }
};

template <class T>
void softmax(Pool& pool, Layout layout, Softmax<T> kernel) {
  const int64_t width = layout.width;
  layout.grain = std::max<int64_t>(1, layout.grain_slots() / kExpCost);
  auto of_chunk = [=](const Chunk& chunk) RAGGED_ONCE {
    const Softmax<T> local = kernel;  // A local copy's pointers can stay in registers.
    if (chunk.slots() == 0) {
      T* const out = local.logsumexps;
      if (out) std::fill_n(out + chunk.index * width, chunk.count * width, kLowest<T>);
      return;
    }
    if (TinyRows<T>::suits(chunk, width)) return local.of_tiny({chunk});
    if (const EvenRows<T> even(chunk); ShortWeights<T>::suits(even, width)) {
      return local.of_short(even);
    }
    for_each_span<T>(chunk, width, [=](auto span, int64_t cell) { local.of_span(span, cell); });
  };
  T* const slots = kernel.shares ? kernel.shares : kernel.logs;
  const LongRows long_rows = for_each_chunk(pool, layout, slots, kMostPieces, of_chunk);
  // for_each_chunk has zeroed the padding of only one result.
  if (kernel.shares && kernel.logs) {
    T* member = kernel.logs;
    for (const int64_t total : element_counts(layout)) {
      std::fill(member + total * width, member + layout.capacity * width, T{});
      member += layout.capacity * width;
    }
  }

  std::vector<T> peaks(long_rows.pieces.size() * width), totals(peaks.size());
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    for_each_span<T>(piece.part, width, false, [&](auto span, int64_t cell) {
      const auto weights = Weights<T>::of(span, kernel.x);
      span.store_one(&peaks[cell], weights.peak), span.store_one(&totals[cell], weights.total);
    });
  });
  // Merges the pieces of each row, and gives every piece the peak and the total of its whole row.
  for (const Row& row : long_rows.rows) {
    for_each_span<T>(row, width, false, [&](auto span, int64_t cell) {
      const Vec<T> peak = fold<Peak<T>>(span, elements(peaks.data()));
      const Vec<T> total = fold<Sum<T>>(span, [&](auto at) {
        return at(totals.data()) * relative_weight(at(peaks.data()), peak);
      });
      if (T* out = kernel.logsumexps)
        span.store_one(out + cell, Weights<T>{peak, total}.logsumexp());
      span.write(peaks.data(), [=](auto) { return peak; });
      span.write(totals.data(), [=](auto) { return total; });
    });
  }
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    for_each_span<T>(piece.part, width, false, [&](auto span, int64_t cell) {
      const Weights<T> weights{span.load_one(&peaks[cell]), span.load_one(&totals[cell])};
      if (kernel.shares) kernel.write_shares(span, weights);
      if (kernel.logs) kernel.write_logs(span, weights.peak, weights.log_scale());
    });
  });
}

// Any of the results may be null.
ffi::Error run(Pool pool, Offsets offsets, Buffer x, const Buffer* shares, const Buffer* logs,
               const Buffer* logsumexps) {
  return guarded([&] {
    const Layout layout =
        layout_of(offsets, x, {shares ? *shares : x, logs ? *logs : x}, logsumexps);
    with_float(x, [&](auto zero) {
      using T = decltype(zero);
      auto start = [](const Buffer* out) {
        return out ? (prefer_huge_pages(*out), data<T>(*out)) : nullptr;
      };
      softmax<T>(pool, layout, {data<T>(x), start(shares), start(logs), start(logsumexps)});
    });
  });
}

ffi::Error PlainSoftmax(Pool pool, Offsets offsets, Buffer x, Output out, bool log) {
  return run(pool, offsets, x, log ? nullptr : &*out, log ? &*out : nullptr, nullptr);
}

ffi::Error LogSoftmaxAndShares(Pool pool, Offsets offsets, Buffer x, Output logs, Output shares) {
  return run(pool, offsets, x, &*shares, &*logs, nullptr);
}

ffi::Error LogsumexpAndShares(Pool pool, Offsets offsets, Buffer x, Output totals, Output shares) {
  return run(pool, offsets, x, &*shares, nullptr, &*totals);
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_softmax, PlainSoftmax,
                              bind_rows().Ret<Buffer>().Attr<bool>("log"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_log_softmax_and_shares, LogSoftmaxAndShares,
                              bind_rows().Ret<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_logsumexp_and_shares, LogsumexpAndShares,
                              bind_rows().Ret<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
