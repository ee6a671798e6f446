// The kernels. Per-slot arrays are [batch, capacity, width], per-row ones [batch, rows, width].
#pragma once

#include "rows.h"
#include "spans.h"

namespace ragged {

template <class Op, class Span, class T>
RAGGED_INLINE Vec<T> reduce_span(Span span, const T* x) {
  if constexpr (std::is_same_v<Op, LogSumExp<T>>) {
    Vec<T> peak = fold<Peak<T>>(span, x);
    Vec<T> total = fold<Sum<T>>(span, x, [=](Vec<T> v) { return relative_weight(v, peak); });
    return peak + log_at_least_one(total);
  } else {
    return fold<Op>(span, x);
  }
}

template <class Op, class T>
RAGGED_INLINE void reduce_slots(const T* x, int64_t slot, int64_t size, int64_t width, T* out) {
  for_each_span<T>(slot, size, width, [=](auto span, int64_t feature) {
    span.store_one(out + feature, reduce_span<Op>(span, x));
  });
}

// Long rows are cut into pieces for the threads to share. The cuts depend on the row's
// length alone, so its result is the same for any number of threads and any neighbours.
template <class Op, class T>
void reduce(Pool& pool, const Layout& layout, const T* x, T* out) {
  struct Run {
    int64_t row, slot, size;
  };
  const int64_t width = layout.width, piece = std::max<int64_t>(64, layout.grain_slots());
  std::vector<Run> long_rows(layout.offsets.size() * (layout.capacity / piece));
  std::atomic<size_t> num_long{0};
  for_each_row<T>(pool, layout, nullptr,
                  [=, &long_rows, &num_long](int64_t row, int64_t slot, int64_t size) {
                    if (size > piece) {
                      long_rows[num_long++] = {row, slot, size};
                    } else {
                      reduce_slots<Op>(x, slot, size, width, out + row * width);
                    }
                  });
  long_rows.resize(num_long);

  std::vector<Run> pieces;
  for (const Run& run : long_rows) {
    for (int64_t done = 0; done < run.size; done += piece) {
      pieces.push_back({run.row, run.slot + done, std::min(piece, run.size - done)});
    }
  }
  std::vector<T> partial(pieces.size() * width);
  parallel_for(pool, pieces.size(), pieces.size(), [&](int64_t i) {
    reduce_slots<Op>(x, pieces[i].slot, pieces[i].size, width, &partial[i * width]);
  });
  int64_t first = 0;
  for (const Run& run : long_rows) {
    int64_t count = (run.size + piece - 1) / piece;
    reduce_slots<Op>(partial.data(), first, count, width, out + run.row * width);
    first += count;
  }
}

// T stands for the bytes of an element, whatever their type.
template <class T>
void broadcast(Pool& pool, const Layout& layout, const T* per_row, T* out) {
  const int64_t width = layout.width;
  for_each_row(pool, layout, out, [=](int64_t row, int64_t slot, int64_t size) {
    const T* element = per_row + row * width;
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
  for_each_row(pool, layout, out, [=](int64_t, int64_t slot, int64_t size) {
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

template <class T>
void softmax(Pool& pool, const Layout& layout, const T* x, T* out) {
  using V = Vec<T>;
  const int64_t width = layout.width;
  for_each_row(pool, layout, out, [=](int64_t, int64_t slot, int64_t size) {
    for_each_span<T>(slot, size, width, [=](auto span, int64_t) {
      V peak = fold<Peak<T>>(span, x);
      auto weight = [=](V v) { return relative_weight(v, peak); };
      V numerator = peak == kLowest<T> ? V{} : splat(T(1));
      if (size * span.stride <= kLanes<T>) {
        // Reading back a partial store stalls for longer than a second exp takes.
        V scale = numerator / fold<Sum<T>>(span, x, weight);
        span.transform(x, out, [=](V v) { return weight(v) * scale; });
      } else {
        span.transform(x, out, weight);
        V scale = numerator / fold<Sum<T>>(span, out);
        span.transform(out, out, [=](V v) { return v * scale; });
      }
    });
  });
}

// Along each row: out = state, then state = decay * state + input, from a state of zero.
template <class T>
void recurrence(Pool& pool, const Layout& layout, bool reverse, const T* decay, const T* input,
                T* out) {
  const int64_t width = layout.width;
  for_each_row(pool, layout, out, [=](int64_t, int64_t slot, int64_t size) {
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
