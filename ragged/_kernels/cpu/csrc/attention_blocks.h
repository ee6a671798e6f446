// The small dense matrices that attention computes with, and the copies between them and its
// arrays.
#pragma once

#include "attention_tasks.h"
#include "dispatch.h"
#include "half_precision.h"
#include "matrix_product.h"

namespace ragged {

// How many scalars fill a cache line.
template <class T>
constexpr int64_t kLine = 64 / sizeof(T);

// A matrix whose rows are padded to whole cache lines, so that every loop over a row uses whole
// vectors.
template <class T>
class Block {
 public:
  int64_t rows = 0, width = 0;

  // The contents are lost.
  void reshape(int64_t new_rows, int64_t columns) {
    rows = new_rows, width = (columns + kLine<T> - 1) & -kLine<T>;
    // The spare rows are for set_transpose, which pads its argument with rows of zeros.
    const size_t lines = (rows + kLine<T>)*width / kLine<T> + 1;
    if (lines > lines_) memory_.reset(new Line[lines]), lines_ = lines;
  }

  T* row(int64_t i) const { return reinterpret_cast<T*>(memory_.get()) + i * width; }
  Matrix<T> matrix() const { return {row(0), width, 1}; }

  RAGGED_ONCE void set_transpose(Block& other) {
    constexpr int W = kLanes<T>;
    reshape(other.width, other.rows);
    std::fill(other.row(other.rows), other.row(width), T{});
    const int64_t n = width, m = rows;
    for (int64_t i = 0; i < n; i += W) {
      const T* from = other.row(i);
      T* to = row(0) + i;
      for (int64_t j = 0; j < m; j += W) {
        Vec<T> square[W];
#pragma GCC unroll 8
        for (int k = 0; k < W; ++k) square[k] = load(from + k * m + j);
        transpose_lanes(square);
#pragma GCC unroll 8
        for (int k = 0; k < W; ++k) store(to + (j + k) * n, square[k]);
      }
    }
  }

  // Sets this block to the first `depth` columns of `a` times the first `depth` rows of `b`.
  void set_product(const Block& a, const Block& b, int64_t depth) {
    reshape(a.rows, b.width);
    multiply_lines<T>({a.matrix(), b.matrix(), row(0), rows, depth, width}, false);
  }

 private:
  struct alignas(64) Line {
    T scalars[kLine<T>];
  };
  std::unique_ptr<Line[]> memory_;
  size_t lines_ = 0;
};

// An input of shape [*batch, capacity, heads, depth]. It may be stored in half precision.
template <class T>
class HeadsIn {
 public:
  int64_t capacity, heads, depth;

  HeadsIn(Buffer x, Dimensions batch, size_t rank) {
    const Dimensions dims = x.dimensions();
    require(dims.size() == rank + 3, "rank");
    capacity = dims[rank], heads = dims[rank + 1], depth = dims[rank + 2];
    require(capacity <= INT32_MAX, "capacity");
    auto stored_as = [&](auto zero) {
      using S = decltype(zero);
      for (const S* start : member_starts(data<const S>(x), dims, batch, rank)) {
        members_.push_back(start);
      }
      copy_ = copy<S>;
    };
    if constexpr (std::is_same_v<T, float>) {
      if (x.element_type() == ffi::BF16 || x.element_type() == ffi::F16) {
        x.element_type() == ffi::BF16 ? stored_as(Bfloat16{}) : stored_as(Float16{});
        return;
      }
    }
    require(x.element_type() == kDtype<T>, "dtype");
    stored_as(T{});
  }

  // Copies one head of these slots into a block, multiplied by `factor`.
  void read(int64_t member, Range slots, int64_t head, Block<T>& to, T factor = 1) const {
    to.reshape(slots.size(), depth);
    copy_(members_[member], (slots.first * heads + head) * depth, heads * depth, depth, factor, to);
  }

  bool has_shape(int64_t c, int64_t h, int64_t d) const {
    return capacity == c && heads == h && depth == d;
  }

 private:
  template <class S>
  static void copy(const void* start, int64_t first, int64_t stride, int64_t depth, T factor,
                   Block<T>& block) {
    constexpr int W = kLanes<T>;
    const int64_t rows = block.rows, width = block.width;
    T* to = block.row(0);
    for (int64_t i = 0; i < rows; ++i, to += width) {
      const S* from = static_cast<const S*>(start) + first + i * stride;
      // One head's slots lie too far apart for the CPU's own prefetching.
      const uintptr_t ahead = reinterpret_cast<uintptr_t>(from) + 12 * stride * sizeof(S);
      for (size_t b = 0; b < depth * sizeof(S); b += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + b));
      }
      int64_t j = 0;
      for (; j + W <= depth; j += W) store(to + j, factor * ragged::read<T>(from + j));
      if (j < depth) store(to + j, factor * ragged::read<T>(from + j, depth - j)), j += W;
      for (; j < width; j += W) store(to + j, Vec<T>{});
    }
  }

  std::vector<const void*> members_;
  void (*copy_)(const void*, int64_t, int64_t, int64_t, T, Block<T>&);
};

// A result of shape [*batch, capacity, heads, depth].
template <class T>
struct HeadsOut {
  T* start;
  int64_t capacity, heads, depth;

  HeadsOut(Buffer x, int64_t members, int64_t capacity, int64_t heads, int64_t depth)
      : start(data<T>(x)), capacity(capacity), heads(heads), depth(depth) {
    require(int64_t(x.size_bytes()) == members * capacity * heads * depth * int64_t{sizeof(T)},
            "size of a result");
    prefer_huge_pages(x);
  }

  T* at(int64_t member, int64_t slot, int64_t head) const {
    return start + ((member * capacity + slot) * heads + head) * depth;
  }
  void clear(int64_t member, Range slots) const {
    std::fill(at(member, slots.first, 0), at(member, slots.end, 0), T{});
  }
};

// A running sum of matrix products, with one row per slot. After every kRecent products, the sum so
// far moves into doubles, so that it stays accurate over millions of terms.
template <class T>
class Sums {
 public:
  void start(Range slots, int64_t depth) {
    slots_ = slots, terms_ = 0, touched_ = {slots.end, slots.first};
    recent_.reshape(slots.size(), depth);
    std::fill(recent_.row(0), recent_.row(recent_.rows), T{});
    settled_.clear();
  }

  // Adds the product of `a` and `b` to the rows of these slots.
  void add(Range slots, Matrix<T> a, const Block<T>& b) {
    if (++terms_ > kRecent) settle();
    T* to = recent_.row(slots.first - slots_.first);
    multiply_lines<T>({a, b.matrix(), to, slots.size(), b.rows, b.width}, true);
    touched_ = {std::min(touched_.first, slots.first), std::max(touched_.end, slots.end)};
  }

  void scale(int64_t i, T factor) {
    const int64_t width = recent_.width;
    T* row = recent_.row(i);
    for (int64_t j = 0; j < width; j += kLanes<T>) store(row + j, factor * load(row + j));
    for (int64_t j = 0; !settled_.empty() && j < width; ++j) settled_[i * width + j] *= factor;
  }

  // Writes each row i, times factor(i), to `out`, or with `add` adds it there. Call `start` before
  // using the sums again.
  template <class F>
  void write(const HeadsOut<T>& out, int64_t member, int64_t head, bool add, F factor) {
    T* sums = recent_.row(0);
    for (size_t i = 0; i < settled_.size(); ++i) sums[i] += settled_[i];
    const int64_t rows = recent_.rows, width = recent_.width, depth = out.depth;
    for (int64_t i = 0; i < rows; ++i, sums += width) {
      T *to = out.at(member, slots_.first + i, head), by = factor(i);
      int64_t j = 0;
      for (; j + kLanes<T> <= depth; j += kLanes<T>) {
        const Vec<T> sum = by * load(sums + j);
        store(to + j, add ? load(to + j) + sum : sum);
      }
      for (; j < depth; ++j) to[j] = add ? to[j] + by * sums[j] : by * sums[j];
    }
  }

 private:
  static constexpr int kRecent = 16;

  RAGGED_ONCE void settle() {
    const int64_t width = recent_.width, first = (touched_.first - slots_.first) * width;
    settled_.resize(recent_.rows * width);
    T* sums = recent_.row(0);
    for (int64_t i = first; i < first + touched_.size() * width; ++i) {
      settled_[i] += sums[i], sums[i] = 0;
    }
    terms_ = 1, touched_ = {slots_.end, slots_.first};
  }

  Block<T> recent_;
  std::vector<double> settled_;
  Range slots_{}, touched_{};  // `touched_` covers the rows added to since the last `settle`.
  int terms_ = 0;
};

}  // namespace ragged
