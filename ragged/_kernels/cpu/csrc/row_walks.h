// Loops for rows that are too short or too long to be handled one at a time.
//
// In a short row, the branch at the row's end and the fold across the lanes cost more than the
// elements do. TinyRows and EvenRows share those costs among several rows. A very long row would
// keep one thread busy while the others wait, so LongRows cuts it into pieces.
#pragma once

#include "spans.h"

namespace ragged {

// Whether a whole vector may be read and written past the end of each row. See ScalarSpan::roomy.
template <class T>
RAGGED_INLINE bool is_roomy(const Chunk& chunk) {
  return chunk.room >= kLanes<T>;
}

// Calls visit(span, cell) for the spans of a chunk, in order.
template <class T, class F>
RAGGED_INLINE void for_each_span(const Chunk& chunk, int64_t width, F visit) {
  const bool roomy = is_roomy<T>(chunk);
  for (int64_t i = 0; i < chunk.count; ++i) for_each_span<T>(chunk.row(i), width, roomy, visit);
}

// A chunk of rows of scalars, most of which fit in one vector. Elementwise work ignores the rows,
// and runs over all the chunk's slots in one loop. A fold handles W rows at once, and gives each a
// lane of the result.
//
// An array passed to a method starts at the chunk's first slot, or if it has one entry per row, at
// the chunk's first row.
template <class T>
struct TinyRows {
  static constexpr int64_t W = kLanes<T>, kMean = 8;
  using PerRow = T[Chunk::kRows];
  using Slots = T[Chunk::kRows * kMean + 2 * W];
  const Chunk& chunk;

  static bool suits(const Chunk& chunk, int64_t width) {
    return width == 1 && chunk.slots() <= chunk.count * kMean && is_roomy<T>(chunk);
  }

  RAGGED_INLINE ScalarSpan<T> span(int64_t i) const {
    return {chunk.bounds[i], chunk.bounds[i + 1] - chunk.bounds[i], true};
  }

  // Sets out[i] to the fold of row i, whose term is term_of_row(i). It writes whole vectors, so
  // `out` should be a PerRow.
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
    for (int64_t i = 0; i < chunk.count; i += W) store(out + i, fold_each<Op, W>(i, unfinished));
  }

  // Repeats each row's value over its slots. It may write up to a vector past the last slot.
  RAGGED_INLINE void spread(const T* per_row, T* out) const {
    for (int64_t i = 0; i < chunk.count; ++i) {
      span(i).write(out, [v = splat(per_row[i])](auto) { return v; });
    }
  }

  template <class F>
  RAGGED_INLINE void write_slots(T* out, F term) const {
    ScalarSpan<T>{0, chunk.slots(), true}.write(out, term);
  }

  template <class F>
  RAGGED_INLINE void write_rows(T* out, F term) const {
    ScalarSpan<T>{0, chunk.count}.write(out, term);
  }
};

// A chunk of short rows of scalars that have similar lengths. The loop over every row runs for as
// long as the longest row needs, and masks the excess. If the term is cheap, that costs less than a
// mispredicted branch at the end of each row.
template <class T>
struct EvenRows {
  static constexpr int64_t W = kLanes<T>;
  const Chunk& chunk;
  int32_t longest = 0;

  explicit EvenRows(const Chunk& chunk) : chunk(chunk) {
    for (int i = 0; i < Chunk::kRows; ++i) {
      longest = std::max(longest, chunk.bounds[i + 1] - chunk.bounds[i]);
    }
  }

  bool is_worthwhile() const {
    return longest <= ScalarSpan<T>::kOneLoop && longest + 2 * W <= chunk.room &&
           longest * chunk.count <= 3 * chunk.slots();
  }

  // The same as TinyRows::fold.
  template <class Op, class F>
  RAGGED_INLINE void fold(ValueOf<Op>* out, F term_of_row) const {
    using Lane = Signed<T>;
    auto unfinished = [&](int64_t i) RAGGED_INLINE_LAMBDA {
      const auto term = term_of_row(i);
      const auto identity = splat(Op::kIdentity);
      const int64_t start = chunk.bounds[i];
      auto total = identity;
      auto left = Lane(chunk.bounds[i + 1] - start) - lane_numbers<Lane>(EachLane<T>{});
      for (int64_t at = start; at < start + longest; at += 2 * W, left -= Lane{2 * W}) {
        total = Op::combine(total, left > 0 ? term(ScalarSpan<T>::at(at)) : identity);
        total = Op::combine(total, left > Lane{W} ? term(ScalarSpan<T>::at(at + W)) : identity);
      }
      return total;
    };
    for (int64_t i = 0; i < chunk.count; i += W) store(out + i, fold_each<Op, W>(i, unfinished));
  }
};

// The rows that are too long for one thread, cut into pieces. The cuts depend only on the row's
// length, so its result is the same whatever the number of threads and whatever the other rows.
struct LongRows {
  struct Piece {
    Row part;   // The piece's slots. Its index is its place in `pieces`.
    Row whole;  // The row that it was cut from.
  };
  std::vector<Piece> pieces;
  std::vector<Row> rows;  // One per long row. Here `slot` and `size` are a range of `pieces`.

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

// Calls visit(chunk) for all the rows but the long ones, which it returns. A row is long if it has
// more than `most_pieces` pieces. A piece has as many slots as a task, but at least `least_piece`.
// `slots` is null, or a result whose padding this function sets to zero.
template <class T>
LongRows for_each_chunk(Pool& pool, const Layout& layout, T* slots, int64_t most_pieces,
                        const std::function<void(Chunk&)>& visit, int64_t least_piece = 64) {
  const int64_t piece = std::max(least_piece, layout.grain_slots()), limit = most_pieces * piece;
  std::vector<Row> found(layout.offsets.size() * (layout.capacity / limit));
  std::atomic<size_t> count{0};
  for_each_task(pool, layout, slots, [&](RowReader rows) {
    if (const Row row = rows.take_long_row(limit); row.size > 0) found[count++] = row;
    for (Chunk chunk; rows.rows_left() > 0;) rows.next(chunk), visit(chunk);
  });
  LongRows long_rows;
  for (size_t i = 0; i < count; ++i) long_rows.add(found[i], piece);
  return long_rows;
}

}  // namespace ragged
