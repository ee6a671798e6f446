// Sorts, argsorts and ranks within each row.
//
// Each value is first encoded as a signed integer key, such that the wanted order is that of rising
// keys. So the routines in sort.h need to know nothing of dtypes, descending order or NaN. A task
// handles one feature at a time.
//
// `sort` sorts 32-bit keys directly and decodes them. If the keys have 64 bits, or one of them
// cannot be decoded, it finds their stable order and copies the values in that order. Argsort and
// rank always use the stable order.
#include "sort.h"

#include <cmath>

#include "dispatch.h"

namespace ragged {
namespace {

// An encoding turns the bits of a value into a signed key of the same size, and back. For integers,
// flipping every bit reverses the order, and flipping the top bit orders unsigned values.
template <class K>
struct IntegerKeys {
  using Key = K;
  K flip;

  K encode(K bits) const { return bits ^ flip; }
  K decode(K key) const { return key ^ flip; }
  K is_lossy(K) const { return false; }
  static bool is_nan(K) { return false; }
};

// A float's key is its magnitude's bits, negated if it is negative. NaN has the highest key, in
// either direction.
template <class K>
struct FloatKeys {
  using Key = K;
  static constexpr K kSign = std::numeric_limits<K>::min();
  static constexpr K kInfinity = K(sizeof(K) == 4 ? 0x7f800000 : 0x7ff0000000000000);
  K flip;  // -1 if descending, or else 0.

  static K negate_if(K mask, K x) { return (x ^ mask) - mask; }
  K encode(K bits) const {
    const K magnitude = bits & ~kSign;
    return magnitude > kInfinity ? ~kSign : negate_if(-K(bits < 0) ^ flip, magnitude);
  }
  K decode(K key) const {
    const K value = negate_if(flip, key);
    return value < 0 ? -value | kSign : value;
  }
  // Whether `decode` may give other bits: -0 shares its key with 0, and all NaNs share one key.
  K is_lossy(K bits) const { return (bits == kSign) | ((bits & ~kSign) > kInfinity); }
  static bool is_nan(K key) { return key == ~kSign; }
};

template <class F>
void with_encoding(const Buffer& x, bool descending, F call) {
  const int32_t flip = descending ? -1 : 0;
  const auto type = x.element_type();
  if (type == ffi::F32) return call(FloatKeys<int32_t>{flip});
  if (type == ffi::F64) return call(FloatKeys<int64_t>{flip});
  if (type == ffi::S32 || type == ffi::U32) {
    return call(IntegerKeys<int32_t>{type == ffi::S32 ? flip : flip ^ INT32_MIN});
  }
  require(type == ffi::S64 || type == ffi::U64, "dtype");
  call(IntegerKeys<int64_t>{type == ffi::S64 ? flip : flip ^ INT64_MIN});
}

// One feature of a task's slots.
template <class K>
struct Column {
  RowReader rows;
  int64_t first_slot, size;
  int64_t start, stride;  // Slot i is at start + i * stride, in the input and in the output.
  K* keys;
  int32_t* result;
  bool decodable;  // Whether no key is lossy.

  // Sets `result` to each row's stable order: as positions in the row, or else as slots that count
  // from the task's first.
  __attribute__((noinline)) void order(bool positions) const {
    const Column c = *this;  // A local copy's fields can stay in registers.
    for (RowReader reader = rows; reader.rows_left() > 0;) {
      const Row row = reader.next();
      const int64_t at = row.slot - c.first_slot;
      order_row(c.keys + at, row.size, positions ? 0 : at, c.result + at);
    }
  }

  // Sets `result` to each row's sorted keys.
  __attribute__((noinline)) void sort() const {
    const Column c = *this;
    for (RowReader reader = rows; reader.rows_left() > 0;) {
      const Row row = reader.next();
      const int64_t at = row.slot - c.first_slot;
      sort_row(c.keys + at, row.size, c.result + at);
    }
  }
};

// Encodes each feature of each task, and calls visit(column). It sets the padding of `out` to zero.
template <class Encoding, class T, class F>
void for_each_column(Pool& pool, const Layout& layout, Encoding encoding, const Buffer& buffer,
                     T* out, F visit) {
  using K = typename Encoding::Key;
  const K* x = data<const K>(buffer);
  const int64_t width = layout.width;
  for_each_task(pool, layout, out, [=](RowReader rows) {
    const int64_t size = rows.slots_left(), first_slot = RowReader(rows).next().slot;
    if (size == 0) return;
    const auto keys = scratch<K>(size);
    const auto result = scratch<int32_t>(size);
    for (int64_t start = first_slot * width; start < (first_slot + 1) * width; ++start) {
      K lost = 0;
      for (int64_t i = 0; i < size; ++i) {
        const K bits = x[start + i * width];
        keys[i] = encoding.encode(bits), lost |= encoding.is_lossy(bits);
      }
      visit(Column<K>{rows, first_slot, size, start, width, keys.get(), result.get(), !lost});
    }
  });
}

ffi::Error Sort(Pool pool, Offsets offsets, Buffer x, Output out, bool descending) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {*out});
    with_encoding(x, descending, [&](auto encoding) {
      using K = typename decltype(encoding)::Key;
      const K* from = data<const K>(x);
      K* to = data<K>(*out);
      for_each_column(pool, layout, encoding, x, to, [=](const Column<K> c) {
        if constexpr (sizeof(K) == 4) {
          if (c.decodable) {
            c.sort();
            for (int64_t i = 0; i < c.size; ++i) {
              to[c.start + i * c.stride] = encoding.decode(c.result[i]);
            }
            return;
          }
        }
        c.order(false);
        for (int64_t i = 0; i < c.size; ++i) {
          to[c.start + i * c.stride] = from[c.start + c.result[i] * c.stride];
        }
      });
    });
  });
}

ffi::Error Order(Pool pool, Offsets offsets, Buffer x, Output out, bool descending,
                 bool positions) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {});
    require(out->element_type() == ffi::S32, "dtype");
    require(out->element_count() == x.element_count(), "shape");
    const int64_t capacity = std::max<int64_t>(1, layout.capacity);
    int32_t* to = data<int32_t>(*out);
    with_encoding(x, descending, [&](auto encoding) {
      for_each_column(pool, layout, encoding, x, to, [=](const auto c) {
        c.order(positions);
        const int32_t base = positions ? 0 : c.first_slot % capacity;
        for (int64_t i = 0; i < c.size; ++i) to[c.start + i * c.stride] = base + c.result[i];
      });
    });
  });
}

// Every method of ranking is a weighted sum of four numbers: the first and the last place among the
// element's ties, its own place, and how many distinct values there are up to it.
struct RankWeights {
  double first, last, own, distinct;
};

RankWeights weights_of(std::string_view method) {
  if (method == "average") return {0.5, 0.5, 0, 0};
  if (method == "min") return {1, 0, 0, 0};
  if (method == "max") return {0, 1, 0, 0};
  if (method == "ordinal") return {0, 0, 1, 0};
  require(method == "dense", "method");
  return {0, 0, 0, 1};
}

template <class Encoding, class K, class T>
void write_ranks(const Column<K> c, RankWeights weights, T* out) {
  for (RowReader reader = c.rows; reader.rows_left() > 0;) {
    const Row row = reader.next();
    const int32_t* order = c.result + (row.slot - c.first_slot);
    for (int64_t first = 0, end, distinct = 1; first < row.size; first = end, ++distinct) {
      const K key = c.keys[order[first]];
      for (end = first + 1; end < row.size && c.keys[order[end]] == key;) ++end;
      double shared =
          weights.first * (first + 1) + weights.last * end + weights.distinct * distinct;
      shared = Encoding::is_nan(key) ? NAN : shared;
      int64_t i = first;
      do {
        out[c.start + order[i] * c.stride] = T(shared + weights.own * (i + 1));
      } while (++i < end);
    }
  }
}

ffi::Error Rank(Pool pool, Offsets offsets, Buffer x, Output out, bool descending,
                std::string_view method) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {});
    require(out->element_count() == x.element_count(), "shape");
    const RankWeights weights = weights_of(method);
    prefer_huge_pages(*out);
    with_encoding(x, descending, [&](auto encoding) {
      using Encoding = decltype(encoding);
      using T = std::conditional_t<sizeof(typename Encoding::Key) == 4, float, double>;
      require(out->element_type() == kDtype<T>, "dtype");
      T* to = data<T>(*out);
      for_each_column(pool, layout, encoding, x, to, [=](const auto c) {
        c.order(false);
        write_ranks<Encoding>(c, weights, to);
      });
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_sort, Sort,
                              bind_rows().Ret<Buffer>().Attr<bool>("descending"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_order, Order,
    bind_rows().Ret<Buffer>().Attr<bool>("descending").Attr<bool>("positions"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_rank, Rank,
    bind_rows().Ret<Buffer>().Attr<bool>("descending").Attr<std::string_view>("method"));

#pragma GCC visibility pop

}  // namespace ragged
