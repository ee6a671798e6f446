// A matrix product on one thread: C = A B, where A and B may be transposed.
//
// A "strip" is a few vectors' worth of columns. Each strip of B is copied, kDepth rows at a time,
// into a contiguous "panel" that stays in the cache. A small block of C then stays in registers
// while it adds up its products with that panel.
//
// Each entry of C adds its terms in the same order whatever the size of the block. So it has the
// same bits with or without AVX-512.
#pragma once

#include <algorithm>

#include "ops.h"

namespace ragged {

template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, column_stride;

  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// A is [m, k] and B is [k, n]. C is [m, n], in row-major order with no gaps.
template <class T>
struct Product {
  Matrix<T> a, b;
  T* c;
  int64_t m, k, n;
};

// How many terms are summed in a register before that sum is added to C. Summing in such blocks
// also keeps the rounding error small.
constexpr int64_t kDepth = 128;

// A partial load, and a prefetch of the memory further on. Partial loads do not trigger the CPU's
// own prefetching, so without this each would wait for memory.
template <class T>
RAGGED_INLINE Vec<T> load_in_stream(const T* from, int64_t lanes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + 2048));
  return load(from, lanes);
}

// A strip of B and the same strip of C, kVectors vectors of kBytes wide. B's rows must be aligned
// and have that full width, even if C has fewer `columns`.
template <class T, int kBytes, int kVectors>
struct Strip {
  typedef T V __attribute__((vector_size(kBytes)));
  static constexpr int64_t W = kBytes / sizeof(T), kColumns = kVectors * W;
  const T* b;
  T* c;
  int64_t b_stride, c_stride, depth, columns;
  bool add;  // Whether to add to what C holds.

  RAGGED_INLINE void multiply(Matrix<T> a, int64_t m) const {
    int64_t i = 0;
    auto blocks = [&](auto rows) RAGGED_INLINE_LAMBDA {
      for (; i + rows <= m; i += rows) block<rows>(a.from(i, 0), c + i * c_stride);
    };
    blocks(std::integral_constant<int, 6>{});
    blocks(std::integral_constant<int, 4>{});
    blocks(std::integral_constant<int, 2>{});
    blocks(std::integral_constant<int, 1>{});
  }

  // Computes kRows rows of the strip of C.
  template <int kRows>
  RAGGED_INLINE void block(Matrix<T> a, T* to) const {
    V sums[kRows][kVectors] = {};
    for (int64_t k = 0; k < depth; ++k) {
      const V* row = reinterpret_cast<const V*>(b + k * b_stride);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const T factor = *a.from(i, k).data;
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) sums[i][j] += factor * row[j];
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        write(sums[i][j], to + i * c_stride + j * W, columns - j * W, add);
    }
  }

  static RAGGED_INLINE void write(const V& sum, T* to, int64_t count, bool add) {
    V value = sum, before;
    if (count >= W) {
      if (add) std::memcpy(&before, to, kBytes), value += before;
      std::memcpy(to, &value, kBytes);
    } else if constexpr (kColumns == kLanes<T>) {
      store_fixed(to, add ? value + load(to, count) : value, count);
    } else {
      T lanes[W];
      std::memcpy(lanes, &value, kBytes);
      for (int64_t j = 0; j < count; ++j) to[j] = add ? to[j] + lanes[j] : lanes[j];
    }
  }
};

// A copy of one strip of B.
template <class T, int kBytes, int kVectors>
struct Panel {
  static constexpr int64_t W = kBytes / sizeof(T), kColumns = kVectors * W;
  alignas(64) T values[kDepth * kColumns];

  RAGGED_INLINE void fill(Matrix<T> b, int64_t depth, int64_t columns) {
    if (b.column_stride == 1 && columns == kColumns) {
      for (int64_t k = 0; k < depth; ++k) {
        std::memcpy(values + k * kColumns, b.from(k, 0).data, kColumns * sizeof(T));
      }
      return;
    }
    if constexpr (kColumns == kLanes<T>) {
      if (b.column_stride == 1) {
        for (int64_t k = 0; k < depth; ++k)
          store(values + k * W, load_in_stream(b.from(k, 0).data, columns));
        return;
      }
    }
    if (columns < kColumns) std::fill_n(values, depth * kColumns, T{});
    for (int64_t j = 0; j < columns; ++j) {
      const T* column = b.from(0, j).data;
      for (int64_t k = 0; k < depth; ++k) values[k * kColumns + j] = column[k * b.row_stride];
    }
  }

  static RAGGED_INLINE void multiply(const Product<T>& p) {
    Panel panel;
    for (int64_t k = 0; k < p.k; k += kDepth) {
      for (int64_t j = 0; j < p.n; j += kColumns) {
        const int64_t depth = std::min(kDepth, p.k - k), columns = std::min(kColumns, p.n - j);
        panel.fill(p.b.from(k, j), depth, columns);
        Strip<T, kBytes, kVectors>{panel.values, p.c + j, kColumns, p.n, depth, columns, k > 0}
            .multiply(p.a.from(0, k), p.m);
      }
    }
  }
};

// The product where B is one column. Each entry of C is then a dot product, with the lanes along a
// row of A. W such rows are folded together into one vector of C.
template <class T>
RAGGED_ONCE void multiply_by_column(const Product<T>& p) {
  constexpr int64_t W = kLanes<T>;
  const int64_t whole = (p.k - 1) & -W, rest = p.k - whole;
  const Vec<T> last = load(p.b.data + whole, rest);
  auto terms = [&](const T* row) {
    Vec<T> total = load_in_stream(row + whole, rest) * last;
    for (int64_t k = 0; k < whole; k += W) total += load(row + k) * load(p.b.data + k);
    return total;
  };
  auto each = [&, a = p.a, c = p.c, m = p.m](auto terms) {
    int64_t i = 0;
    for (; i + W <= m; i += W) {
      store(c + i, fold_each<Sum<T>, W>(i, [&](int64_t j) { return terms(a.from(j, 0).data); }));
    }
    for (; i < m; ++i) c[i] = add_lanes<T>(terms(a.from(i, 0).data));
  };
  whole ? each(terms) : each([=](const T* row) { return load_in_stream(row, rest) * last; });
}

// The product where A is one row. Each entry of B is then used only once, so copying it into a
// panel would not pay.
template <class T>
RAGGED_ONCE void multiply_row(const Product<T>& p) {
  for (int64_t start = 0; start < p.k; start += kDepth) {
    const int64_t end = std::min(start + kDepth, p.k);
    for (int64_t j = 0; j < p.n; j += kLanes<T>) {
      const int64_t lanes = std::min<int64_t>(kLanes<T>, p.n - j);
      auto term = [&](int64_t k) {
        return *p.a.from(0, k).data * load_in_stream(p.b.from(k, j).data, lanes);
      };
      Vec<T> total{};
      int64_t k = start;
      for (; k + 4 <= end; k += 4) total += (term(k) + term(k + 1)) + (term(k + 2) + term(k + 3));
      for (; k < end; ++k) total += term(k);
      store_fixed(p.c + j, start ? total + load(p.c + j, lanes) : total, lanes);
    }
  }
}

#ifdef __AVX2__
// XLA's own products use AVX-512 if the CPU has it, so these need it to keep up.
template <class T, int kVectors>
__attribute__((noinline, target("avx512f"))) void multiply_with_avx512(const Product<T>& p) {
  Panel<T, 64, kVectors>::multiply(p);
}
#endif

template <class T>
__attribute__((noinline)) void multiply(const Product<T>& p) {
  if (p.k == 0) return void(std::fill_n(p.c, p.m * p.n, T{}));
  if (p.n == 1 && p.a.column_stride == 1 && p.b.row_stride == 1 && p.k <= kDepth * kLanes<T>) {
    return multiply_by_column(p);
  }
  if (p.m == 1 && p.b.column_stride == 1) return multiply_row(p);
  if (p.n <= kLanes<T>) return Panel<T, kVectorBytes, 1>::multiply(p);
#ifdef __AVX2__
  if (__builtin_cpu_supports("avx512f")) {
    if (p.n <= 2 * kLanes<T>) return multiply_with_avx512<T, 1>(p);
    if (p.n <= 4 * kLanes<T>) return multiply_with_avx512<T, 2>(p);
    return multiply_with_avx512<T, 4>(p);
  }
#endif
  Panel<T, kVectorBytes, 2>::multiply(p);
}

// Multiplies as many whole strips as fit from column j on, and advances j past them.
template <class T, int kBytes, int kVectors>
RAGGED_INLINE void multiply_strips(const Product<T>& p, bool add, int64_t& j) {
  using Columns = Strip<T, kBytes, kVectors>;
  for (; j + Columns::kColumns <= p.n; j += Columns::kColumns) {
    Columns{p.b.data + j, p.c + j, p.n, p.n, p.k, Columns::kColumns, add}.multiply(p.a, p.m);
  }
}

#ifdef __AVX2__
template <class T>
__attribute__((noinline, target("avx512f"))) void multiply_lines_with_avx512(Product<T> p,
                                                                             bool add) {
  int64_t j = 0;
  multiply_strips<T, 64, 4>(p, add, j);
  multiply_strips<T, 64, 3>(p, add, j);
  multiply_strips<T, 64, 2>(p, add, j);
  multiply_strips<T, 64, 1>(p, add, j);
}
#endif

// C = A B, or with `add` C += A B. B must be contiguous, and its rows must fill whole, aligned
// cache lines. It is then read in place, with no panel.
template <class T>
__attribute__((noinline)) void multiply_lines(Product<T> p, bool add) {
#ifdef __AVX2__
  if (__builtin_cpu_supports("avx512f")) return multiply_lines_with_avx512(p, add);
#endif
  int64_t j = 0;
  multiply_strips<T, kVectorBytes, 2>(p, add, j);
}

}  // namespace ragged
