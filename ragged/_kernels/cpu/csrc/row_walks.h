// Fits the walk to the rows: tiny ones go side by side, and long ones are cut into pieces.
#pragma once

#include "spans.h"

namespace ragged {

template <class T>
RAGGED_INLINE bool is_roomy(const Batch& batch) {
  return batch.room >= kLanes<T>;
}

// Calls visit(span, cell) for the spans of a batch, in order.
template <class T, class F>
RAGGED_INLINE void for_each_span(const Batch& batch, int64_t width, F visit) {
  const bool roomy = is_roomy<T>(batch);
  for (int64_t i = 0; i < batch.count; ++i) for_each_span<T>(batch.row(i), width, roomy, visit);
}

// A batch of scalar rows that mostly fit in one vector each. Work on the elements runs flat
// over the batch, and a vector of results takes one lane from each of several rows.
// Per-slot arrays start at the batch's first slot, and per-row ones at its first row.
template <class T>
struct TinyRows {
  static constexpr int64_t W = kLanes<T>, kMean = 8;
  using PerRow = T[Batch::kRows];
  using Slots = T[Batch::kRows * kMean + 2 * W];
  const Batch& batch;

  static bool suits(const Batch& batch, int64_t width) {
    return width == 1 && batch.slots() <= batch.count * kMean && is_roomy<T>(batch);
  }

  RAGGED_INLINE ScalarSpan<T> span(int64_t i) const {
    return {batch.bounds[i], batch.bounds[i + 1] - batch.bounds[i], true};
  }

  // out[i] combines the terms of row i. It is written for whole vectors of rows.
  template <class Op, class F>
  RAGGED_INLINE void fold(ValueOf<Op>* out, F term_of_row) const {
    auto unfinished = [&](int64_t i) RAGGED_INLINE_LAMBDA {
      const ScalarSpan<T> row = span(i);
      const auto term = term_of_row(i);
      const auto identity = splat(Op::kIdentity);
      if (__builtin_expect(row.size <= W, W > 4)) {
        return keep_first(row.size, term(row.at(row.start)), identity);
      }
      const auto total = fold_halves<Op>(row, term);
      return row.template kInOrder<Op> ? keep_first(1, total, identity) : total;
    };
    for (int64_t i = 0; i < batch.count; i += W) store(out + i, fold_each<Op, W>(i, unfinished));
  }

  RAGGED_INLINE void spread(const T* per_row, T* out) const {
    for (int64_t i = 0; i < batch.count; ++i) {
      span(i).write(out, [v = splat(per_row[i])](auto) { return v; });
    }
  }

  template <class F>
  RAGGED_INLINE void write_slots(T* out, F term) const {
    ScalarSpan<T>{0, batch.slots(), true}.write(out, term);
  }

  template <class F>
  RAGGED_INLINE void write_rows(T* out, F term) const {
    ScalarSpan<T>{0, batch.count}.write(out, term);
  }
};

// A batch of short scalar rows of similar length. Walking each as far as the longest, with a
// mask, costs less than the mispredicted branch at each row's end, if a term is cheap.
template <class T>
struct EvenRows {
  static constexpr int64_t W = kLanes<T>;
  const Batch& batch;
  int32_t longest = 0;

  explicit EvenRows(const Batch& batch) : batch(batch) {
    for (int i = 0; i < Batch::kRows; ++i) {
      longest = std::max(longest, batch.bounds[i + 1] - batch.bounds[i]);
    }
  }

  bool suit() const {
    return longest <= ScalarSpan<T>::kOneLoop && longest + 2 * W <= batch.room &&
           longest * batch.count <= 3 * batch.slots();
  }

  // As TinyRows::fold.
  template <class Op, class F>
  RAGGED_INLINE void fold(ValueOf<Op>* out, F term_of_row) const {
    using Lane = Signed<T>;
    auto unfinished = [&](int64_t i) RAGGED_INLINE_LAMBDA {
      const auto term = term_of_row(i);
      const auto identity = splat(Op::kIdentity);
      const int64_t start = batch.bounds[i];
      auto total = identity;
      auto left = Lane(batch.bounds[i + 1] - start) - lane_numbers<Lane>(EachLane<T>{});
      for (int64_t at = start; at < start + longest; at += 2 * W, left -= Lane{2 * W}) {
        total = Op::combine(total, left > 0 ? term(ScalarSpan<T>::at(at)) : identity);
        total = Op::combine(total, left > Lane{W} ? term(ScalarSpan<T>::at(at + W)) : identity);
      }
      return total;
    };
    for (int64_t i = 0; i < batch.count; i += W) store(out + i, fold_each<Op, W>(i, unfinished));
  }
};

// Rows that are too long for one thread. The cuts depend on a row's length alone, so its
// result is the same for any number of threads and any neighbours.
struct LongRows {
  struct Piece {
    Row part;   // Its index is the piece's own.
    Row whole;  // The row that it was cut from.
  };
  std::vector<Piece> pieces;
  std::vector<Row> rows;  // Here a row's slots are its pieces.

  RAGGED_ONCE void add(Row row, int64_t size) {
    const int64_t first = pieces.size();
    for (int64_t done = 0; done < row.size; done += size) {
      const Row part{int64_t(pieces.size()), row.slot + done, std::min(size, row.size - done)};
      pieces.push_back({part, row});
    }
    rows.push_back({row.index, first, int64_t(pieces.size()) - first});
  }

  template <class F>
  void for_each_piece(Pool& pool, F visit) const {
    parallel_for(pool, pieces.size(), pieces.size(),
                 [&](int64_t i) __attribute__((flatten)) { visit(pieces[i]); });
  }
};

// Calls visit(batch) for all rows but those of more than `most_pieces` pieces, which it returns.
// If `slots` is given, its padding is set to zero. A piece is a task, or `least_piece` slots.
template <class T>
LongRows for_each_batch(Pool& pool, const Layout& layout, T* slots, int64_t most_pieces,
                        const std::function<void(Batch&)>& visit, int64_t least_piece = 64) {
  const int64_t piece = std::max(least_piece, layout.grain_slots()), limit = most_pieces * piece;
  std::vector<Row> found(layout.offsets.size() * (layout.capacity / limit));
  std::atomic<size_t> count{0};
  for_each_task(pool, layout, slots, [&](RowReader rows) {
    if (const Row row = rows.take_long_row(limit); row.size > 0) found[count++] = row;
    for (Batch batch; rows.rows_left() > 0;) rows.next(batch), visit(batch);
  });
  LongRows long_rows;
  for (size_t i = 0; i < count; ++i) long_rows.add(found[i], piece);
  return long_rows;
}

}  // namespace ragged
