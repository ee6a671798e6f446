// The kernels. Per-slot arrays are [batch, capacity, width], per-row ones [batch, rows, width].
#pragma once

#include "rows.h"
#include "spans.h"

namespace ragged {

// What logsumexp and softmax learn about a span before they write.
template <class T>
struct Weights {
  Vec<T> peak, total;

  template <class Span>
  RAGGED_INLINE void find_peak(Span span, const T* x) {
    peak = fold<Peak<T>>(span, x);
  }
  template <class Span>
  RAGGED_INLINE void find_total(Span span, const T* x) {
    total = fold<Sum<T>>(span, x, [peak = peak](Vec<T> v) { return relative_weight(v, peak); });
  }
  RAGGED_INLINE Vec<T> logsumexp() const { return peak + log_at_least_one(total); }
  RAGGED_INLINE Vec<T> scale() const {
    return (peak == kLowest<T> ? Vec<T>{} : splat(T(1))) / total;
  }
};

// Up to this mean length, a batch of rows stays in the first-level cache.
constexpr int64_t kBatchedLength = 100;

// On a row of a few scalars, maximum, exp and log form one chain that is too long for the CPU
// to overlap with the next row's. Taking a batch of rows through each step in turn hides it.
// Calls finish(row, weights) and returns true, unless the task's rows are too long.
template <class T, class F>
RAGGED_INLINE bool weigh_short_rows(RowReader reader, int64_t width, int64_t longest_mean,
                                    const T* x, F finish) {
  constexpr int64_t kBatch = 64;
  if (width > 1 || reader.slots_left() > std::min(kGrain, reader.rows_left() * longest_mean)) {
    return false;
  }
  while (const int64_t count = std::min(kBatch, reader.rows_left())) {
    Row rows[kBatch];
    Weights<T> weights[kBatch];
    auto span = [&](int64_t i) { return ScalarSpan<T>{rows[i].slot, rows[i].size}; };
    for (int64_t i = 0; i < count; ++i) rows[i] = reader.next(), weights[i].find_peak(span(i), x);
    for (int64_t i = 0; i < count; ++i) weights[i].find_total(span(i), x);
    for (int64_t i = 0; i < count; ++i) finish(rows[i], weights[i]);
  }
  return true;
}

template <class Op, class T>
RAGGED_INLINE void reduce_row(Row row, int64_t width, const T* x, T* out) {
  for_each_span<T>(row.slot, row.size, width, [=](auto span, int64_t feature) {
    T* to = out + row.index * width + feature;
    if constexpr (std::is_same_v<Op, LogSumExp<T>>) {
      Weights<T> weights;
      weights.find_peak(span, x);
      weights.find_total(span, x);
      span.store_one(to, weights.logsumexp());
    } else {
      span.store_one(to, fold<Op>(span, x));
    }
  });
}

// Long rows are cut into pieces for the threads to share. The cuts depend on the row's
// length alone, so its result is the same for any number of threads and any neighbours.
template <class Op, class T>
void reduce(Pool& pool, const Layout& layout, const T* x, T* out) {
  const int64_t width = layout.width, piece = std::max<int64_t>(64, layout.grain_slots());
  std::vector<Row> long_rows(layout.offsets.size() * (layout.capacity / piece));
  std::atomic<size_t> num_long{0};
  for_each_task<T>(pool, layout, nullptr, [=, &long_rows, &num_long](RowReader rows) {
    if constexpr (std::is_same_v<Op, LogSumExp<T>>) {
      auto finish = [=](Row row, Weights<T> weights) { out[row.index] = weights.logsumexp()[0]; };
      if (weigh_short_rows(rows, width, kBatchedLength, x, finish)) return;
    }
    while (rows.rows_left() > 0) {
      if (const Row row = rows.next(); row.size > piece) {
        long_rows[num_long++] = row;
      } else {
        reduce_row<Op>(row, width, x, out);
      }
    }
  });
  long_rows.resize(num_long);

  std::vector<Row> pieces;
  for (Row& row : long_rows) {
    const int64_t first = pieces.size();
    for (int64_t done = 0; done < row.size; done += piece) {
      pieces.push_back({int64_t(pieces.size()), row.slot + done, std::min(piece, row.size - done)});
    }
    row = {row.index, first, int64_t(pieces.size()) - first};  // Now a row of partial results.
  }
  std::vector<T> partial(pieces.size() * width);
  parallel_for(pool, pieces.size(), pieces.size(),
               [&](int64_t i) { reduce_row<Op>(pieces[i], width, x, partial.data()); });
  for (const Row& row : long_rows) reduce_row<Op>(row, width, partial.data(), out);
}

// T stands for the bytes of an element, whatever their type.
template <class T>
void broadcast(Pool& pool, const Layout& layout, const T* per_row, T* out) {
  const int64_t width = layout.width;
  for_each_row(pool, layout, out, [=](Row row) {
    const int64_t slot = row.slot, size = row.size;
    const T* element = per_row + row.index * width;
    if constexpr (sizeof(T) >= 4) {
      if (width <= kLanes<T>) {
        return for_each_span<T>(slot, size, width, [=](auto span, int64_t) {
          span.fill(out, span.load_one(element));
        });
      }
    } else if (width == 1) {
      return void(std::fill_n(out + slot, size, *element));
    }
    for (int64_t i = slot; i < slot + size; ++i) std::copy_n(element, width, out + i * width);
  });
}

template <class Op, bool kReverse, class T>
void scan(Pool& pool, const Layout& layout, bool exclusive, const T* x, T* out) {
  const int64_t width = layout.width;
  for_each_row(pool, layout, out, [=](Row row) {
    const int64_t slot = row.slot, size = row.size;
    for_each_span<T>(slot, size, width, [=](auto span, int64_t) {
      const T* from = x;
      T* to = out;
      if (exclusive) {  // The identity, then an inclusive scan that lands one slot later.
        if (size == 0) return;
        span.store_one(out + span.start + (kReverse ? size - 1 : 0) * span.stride,
                       splat(Op::kIdentity));
        span.size -= 1;
        kReverse ? void(from += span.stride) : void(to += span.stride);
      }
      scan<Op, kReverse>(span, from, to);
    });
  });
}

template <bool kLog, class T>
void softmax(Pool& pool, const Layout& layout, const T* x, T* out) {
  using V = Vec<T>;
  const int64_t width = layout.width;
  auto write = [=](auto span, Weights<T> weights) {
    const V peak = weights.peak;
    if constexpr (kLog) {
      // Subtracting the peak first keeps the digits that x - logsumexp would round away.
      const V shift = log_at_least_one(weights.total) - (peak == kLowest<T> ? peak : V{});
      span.transform(x, out, [=](V v) { return below(v, peak) - shift; });
    } else {
      const V scale = weights.scale();
      span.transform(x, out, [=](V v) { return relative_weight(v, peak) * scale; });
    }
  };
  for_each_task(pool, layout, out, [=](RowReader rows) {
    auto finish = [=](Row row, Weights<T> w) { write(ScalarSpan<T>{row.slot, row.size}, w); };
    if (weigh_short_rows(rows, width, kLog ? kBatchedLength : kLanes<T>, x, finish)) return;
    while (rows.rows_left() > 0) {
      const Row row = rows.next();
      for_each_span<T>(row.slot, row.size, width, [=](auto span, int64_t) {
        Weights<T> weights;
        weights.find_peak(span, x);
        if constexpr (kLog) {
          weights.find_total(span, x);
          write(span, weights);
        } else {  // Keeping the weights saves a second exp. On short rows, reading them stalls.
          span.transform(x, out, [peak = weights.peak](V v) { return relative_weight(v, peak); });
          weights.total = fold<Sum<T>>(span, out);
          span.transform(out, out, [scale = weights.scale()](V v) { return v * scale; });
        }
      });
    }
  });
}

// Along each row: out = state, then state = decay * state + input, from a state of zero.
template <class T>
void recurrence(Pool& pool, const Layout& layout, bool reverse, const T* decay, const T* input,
                T* out) {
  const int64_t width = layout.width;
  for_each_row(pool, layout, out, [=](Row row) {
    const int64_t slot = row.slot, size = row.size;
    if (size == 0) return;
    const int64_t step = reverse ? -width : width;
    for (int64_t feature = 0; feature < width; ++feature) {
      int64_t at = (reverse ? slot + size - 1 : slot) * width + feature;
      out[at] = 0;
      double state = input[at];  // A float32 state would drift on long rows.
      for (int64_t i = 1; i < size; ++i) {
        at += step;
        out[at] = T(state);
        state = decay[at] * state + input[at];
      }
    }
  });
}

}  // namespace ragged
