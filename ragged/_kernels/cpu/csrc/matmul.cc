// Multiplies each row by a matrix of its own (matmul), and sums each row's outer products
// (outer_sum). The second is the gradient of the first for the matrices.
//
// A row already lies in memory as a [length, features] matrix. So each kernel is one dense product
// per row, by matrix_product.h. A long row is cut into pieces for the threads to share. outer_sum
// then adds the results of the pieces pairwise, so that rounding errors stay small.
#include "ffi.h"
#include "matrix_product.h"
#include "row_walks.h"

namespace ragged {
namespace {

// How many multiplications a task has.
constexpr int64_t kProducts = 16 * kGrain;

// The arrays and the sizes of one call. `a` is [*batch, capacity, d] and `b` is [*batch, capacity,
// f]. `matrices` is [*batch, rows, d, f], or [*batch, rows, f, d] if it is transposed.
template <class T>
struct Shapes {
  Layout layout;
  int64_t d, f;
  std::vector<const T*> a, b, matrices;  // Where each member starts.

  // `out` is whichever of `b` and `matrices` is the result. Members never share it, so it has the
  // whole batch's shape.
  Shapes(Offsets offsets, Buffer a, Buffer b, Buffer matrices, Buffer out, bool transposed) {
    const size_t rank = offsets.dimensions().size() - 1;
    const auto as = a.dimensions(), bs = b.dimensions(), ms = matrices.dimensions();
    require(as.size() == rank + 2 && bs.size() == rank + 2 && ms.size() == rank + 3, "rank");
    auto starts = [&](const Buffer& x) {
      require(x.element_type() == out.element_type(), "dtype");
      return member_starts(data<const T>(x), x.dimensions(), out.dimensions(), rank);
    };
    this->a = starts(a), this->b = starts(b), this->matrices = starts(matrices);
    d = as.back(), f = bs.back();
    layout = {member_starts(offsets.typed_data(), offsets.dimensions(), out.dimensions(), rank),
              offsets.dimensions().back() - 1, as[rank], f};
    layout.grain = std::clamp<int64_t>(kProducts / std::max<int64_t>(1, d * f), 1, 64 * kDepth);
    require(bs[rank] == layout.capacity && layout.capacity <= INT32_MAX, "capacity");
    require(ms[rank] == layout.num_rows, "rows");
    require(ms[rank + 1 + transposed] == d && ms[rank + 2 - transposed] == f, "matrices");
  }

  // The elements of a row as a matrix. Members may share an array, so this first finds the row's
  // slot within its own member.
  Matrix<T> elements(const std::vector<const T*>& members, int64_t width, Row row) const {
    const int64_t member = row.index / layout.num_rows;
    return {members[member] + (row.slot - member * layout.capacity) * width, width, 1};
  }
};

template <class T>
void matmul(Pool& pool, Shapes<T> in, bool transposed, T* out) {
  const int64_t d = in.d, f = in.f, rows = in.layout.num_rows;
  auto of_row = [&](Row row) {
    if (row.size == 0) return;
    const T* matrix = in.matrices[row.index / rows] + row.index % rows * d * f;
    const Matrix<T> b = transposed ? Matrix<T>{matrix, 1, d} : Matrix<T>{matrix, f, 1};
    multiply<T>({in.elements(in.a, d, row), b, out + row.slot * f, row.size, d, f});
  };
  auto of_chunk = [&](const Chunk& chunk) {
    for (int64_t i = 0; chunk.slots() > 0 && i < chunk.count; ++i) of_row(chunk.row(i));
  };
  // Each piece copies the matrix into panels again, which takes as long as multiplying a few dozen
  // elements. So a piece has at least 192.
  const LongRows long_rows = for_each_chunk(pool, in.layout, out, 2, of_chunk, 192);
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    of_row({piece.whole.index, piece.part.slot, piece.part.size});
  });
}

// Adds `count` arrays of `size` scalars into the first.
template <class T>
void add_pairwise(T* parts, int64_t count, int64_t size) {
  if (count < 2) return;
  T* second = parts + count / 2 * size;
  add_pairwise(parts, count / 2, size), add_pairwise(second, count - count / 2, size);
  for (int64_t i = 0; i < size; ++i) parts[i] += second[i];
}

template <class T>
void outer_sum(Pool& pool, Shapes<T> in, T* out) {
  const int64_t d = in.d, f = in.f;
  auto of_row = [&](Row row, T* to) {
    const Matrix<T> a = in.elements(in.a, d, row), b = in.elements(in.b, f, row);
    // A [d, 1] result lies in memory as its transpose does, and a [1, d] product fills the vectors.
    if (f == 1) return multiply<T>({b.transposed(), a, to, 1, row.size, d});
    multiply<T>({a.transposed(), b, to, d, row.size, f});
  };
  auto of_chunk = [&](const Chunk& chunk) {
    T* to = out + chunk.index * d * f;
    if (chunk.slots() == 0) return void(std::fill_n(to, chunk.count * d * f, T{}));
    for (int64_t i = 0; i < chunk.count; ++i) of_row(chunk.row(i), to + i * d * f);
  };
  // A piece is long enough that its sum takes less memory than its elements do.
  const int64_t least_piece = std::max(4 * kDepth, 2 * std::min(d, f));
  const LongRows long_rows = for_each_chunk<T>(pool, in.layout, nullptr, 1, of_chunk, least_piece);
  const std::unique_ptr<T[]> parts(new T[long_rows.pieces.size() * d * f]);
  long_rows.for_each_piece(pool, [&](const LongRows::Piece& piece) {
    const Row part = piece.part;
    of_row({piece.whole.index, part.slot, part.size}, parts.get() + part.index * d * f);
  });
  for (const Row& row : long_rows.rows) {
    add_pairwise(parts.get() + row.slot * d * f, row.size, d * f);
    std::copy_n(parts.get() + row.slot * d * f, d * f, out + row.index * d * f);
  }
}

ffi::Error Matmul(Pool pool, Offsets offsets, Buffer x, Buffer matrices, Output out,
                  bool transposed) {
  return guarded([&] {
    if (out->element_count() == 0) return;
    prefer_huge_pages(*out);
    with_float(*out, [&](auto zero) {
      using T = decltype(zero);
      matmul<T>(pool, {offsets, x, *out, matrices, *out, transposed}, transposed, data<T>(*out));
    });
  });
}

ffi::Error OuterSum(Pool pool, Offsets offsets, Buffer a, Buffer b, Output out) {
  return guarded([&] {
    if (out->element_count() == 0) return;
    prefer_huge_pages(*out);
    with_float(*out, [&](auto zero) {
      using T = decltype(zero);
      outer_sum<T>(pool, {offsets, a, b, *out, *out, false}, data<T>(*out));
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_matmul, Matmul,
                              bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<bool>("transposed"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_outer_sum, OuterSum, bind_rows().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
