// gather_sum, which sums the entries of a table that each row's indices name, and its gradients.
//
// For the slots i of row r:
//
//   gather_sum   out[r] = sum of weights[i] * table[indices[i]]
//   gather_dot   out[i] = dot(table[indices[i]], per_row[r])      the gradient for the weights
//   scatter_sum  out[indices[i]] += weights[i] * per_row[r]       the gradient for the table
//
// Each kernel uses an entry as soon as it has looked it up, so the array of all the gathered
// entries never exists. The lookups miss the cache, so the loops prefetch the entries that come
// next. Those loops are in gather_sum.h and scatter.h. index_range serves the check of the indices.
//
// The members of a batch may share any operand.
#include "gather_sum.h"

#include "ffi.h"

namespace ragged {
namespace {

using namespace gather;

// Finds each member's part of the operands of one call, and checks their shapes and types.
class Operands {
 public:
  Operands(Buffer offsets, Buffer indices, Buffer out) : out_(out) {
    require(offsets.dimensions().size() >= 1, "rank");
    axis_ = offsets.dimensions().size() - 1;
    num_rows = length(offsets) - 1, capacity = length(indices);
    require(num_rows >= 0 && out.dimensions().size() >= axis_, "shape");
    this->offsets = members<int32_t>(offsets, ffi::S32, num_rows + 1);
    this->indices = members<int32_t>(indices, ffi::S32, capacity);
  }

  int64_t length(const Buffer& x) const {
    require(x.dimensions().size() > axis_, "rank");
    return x.dimensions()[axis_];
  }

  int64_t width(const Buffer& x) const {
    int64_t product = 1;
    for (size_t d = axis_ + 1; d < x.dimensions().size(); ++d) product *= x.dimensions()[d];
    return product;
  }

  // Where each member starts in `x`. It must have `size` scalars of the output's dtype.
  template <class T>
  std::vector<const T*> values(const Buffer& x, int64_t size) const {
    return members<T>(x, out_.element_type(), size);
  }

  // Weights of length 0 mean that every weight is 1. Each member then gets a null pointer.
  template <class T>
  std::vector<const T*> weights(const Buffer& x) const {
    return length(x) ? values<T>(x, capacity) : std::vector<const T*>(offsets.size());
  }

  Layout layout(int64_t width) const { return {offsets, num_rows, capacity, width}; }

  template <class T>
  std::vector<const T*> members(const Buffer& x, ffi::DataType type, int64_t size) const {
    require(x.element_type() == type, "dtype");
    require(length(x) * width(x) == size, "shape");
    return member_starts(data<const T>(x), x.dimensions(), out_.dimensions(), axis_);
  }

  int64_t num_rows, capacity;
  std::vector<const int32_t*> offsets, indices;

 private:
  Buffer out_;
  size_t axis_;
};

// Calls visit(row) for each row of a task. Here a row's index and slot count from the start of its
// own member, because members may share their arrays.
template <class F>
RAGGED_INLINE void visit_rows(const Layout& layout, const Task& task, F&& visit) {
  const int64_t first_row = task.member * layout.num_rows, slot = task.member * layout.capacity;
  for (RowReader rows(layout, task); rows.rows_left() > 0;) {
    const Row row = rows.next();
    visit(Row{row.index - first_row, row.slot - slot, row.size});
  }
}

// A lookup costs about as much as this many scalars of a plain reduction.
constexpr int64_t kLookupCost = 4;

template <class F>
void run_tasks(Pool& pool, const Layout& layout, bool with_padding, F visit) {
  const std::vector<Task> tasks = plan_tasks(layout, with_padding);
  const int64_t cost = layout.offsets.size() * (layout.capacity + layout.num_rows) * layout.width;
  parallel_for(pool, tasks.size(), cost / kGrain, [&](int64_t i) { visit(tasks[i]); });
}

template <class T, class S>
void gather_sum(Pool& pool, const Operands& in, Buffer table, Buffer weights, Buffer out) {
  const int64_t entries = in.length(table), width = in.width(out);
  require(in.length(out) == in.num_rows && entries <= INT32_MAX, "shape");
  const auto tables = in.members<S>(table, table.element_type(), entries * width);
  const auto factors = in.weights<T>(weights);
  if (entries * width == 0) return void(std::fill_n(data<T>(out), out.element_count(), T{}));

  prefer_huge_pages(out);
  const Layout layout = in.layout(std::max(width, kLookupCost));
  run_tasks(pool, layout, false, [&](const Task& task) {
    const int64_t m = task.member;
    const Lookup<T, S> lookup{in.indices[m], factors[m], tables[m], in.capacity, entries, width};
    T* to = data<T>(out) + m * in.num_rows * width;
    if (width == 1) {
      ScalarSums<T, S> sum(lookup, task.end_slot);
      visit_rows(layout, task, [&](Row row) { to[row.index] = sum(row.slot, row.size); });
    } else {
      visit_rows(layout, task, [=](Row row) {
        sum_features(lookup, row.slot, row.size, to + row.index * lookup.width);
      });
    }
  });
}

template <class T, class S>
void gather_dot(Pool& pool, const Operands& in, Buffer table, Buffer per_row, Buffer out) {
  const int64_t entries = in.length(table), width = in.width(table);
  require(in.length(out) == in.capacity && in.width(out) == 1, "shape");
  require(entries <= INT32_MAX, "shape");
  const auto tables = in.members<S>(table, table.element_type(), entries * width);
  const auto rows = in.values<T>(per_row, in.num_rows * width);
  if (entries * width == 0) return void(std::fill_n(data<T>(out), out.element_count(), T{}));

  const Layout layout = in.layout(std::max(width, kLookupCost));
  run_tasks(pool, layout, true, [&](const Task& task) {
    const int64_t m = task.member;
    const Lookup<T, S> lookup{in.indices[m], nullptr, tables[m], in.capacity, entries, width};
    T* to = data<T>(out) + m * in.capacity;
    if (task.first_row == task.end_row) std::fill(to + task.first_slot, to + task.end_slot, T{});
    visit_rows(layout, task, [=, features = rows[m]](Row row) {
      const T* own = features + row.index * width;
      const int64_t end = row.slot + row.size;
      if (width == 1) {
        for (int64_t i = row.slot; i < end; ++i) to[i] = lookup.scalar(i) * *own;
        return;
      }
      for (int64_t i = row.slot; i < end; ++i) {
        prefetch(lookup.entry_ahead(i), width);
        to[i] = dot(lookup.entry(i), own, width);
      }
    });
  });
}

template <class T>
void scatter_sum(Pool& pool, const Operands& in, Buffer weights, Buffer per_row, Buffer out) {
  const int64_t entries = in.length(out), width = in.width(out);
  require(entries <= INT32_MAX, "shape");
  const auto factors = in.weights<T>(weights);
  const auto rows = in.values<T>(per_row, in.num_rows * width);
  if (out.element_count() == 0) return;

  prefer_huge_pages(out);
  const Layout layout = in.layout(width);
  auto for_each_term = [&](int64_t m, auto add) {
    const int32_t* indices = in.indices[m];
    const T *factor = factors[m], *features = rows[m];
    visit_rows(layout, {m, 0, in.num_rows, 0, in.capacity}, [=](Row row) {
      for (int64_t i = row.slot; i < row.slot + row.size; ++i) {
        add(indices[i], factor ? factor[i] : T(1), features + row.index * width);
      }
    });
  };
  scatter_into(pool, data<T>(out), rows.size(), entries, width, in.capacity, for_each_term);
}

// Calls `call` with a zero of the output's type and a zero of the table's. The types differ if the
// table is in half precision.
template <class F>
void with_floats(const Buffer& out, const Buffer& table, F call) {
  if (out.element_type() == ffi::F32) {
    if (table.element_type() == ffi::BF16) return call(float{}, Bfloat16{});
    if (table.element_type() == ffi::F16) return call(float{}, Float16{});
  }
  require(table.element_type() == out.element_type(), "dtype");
  with_float(out, [&](auto zero) { call(zero, zero); });
}

ffi::Error GatherSum(Pool pool, Buffer offsets, Buffer indices, Buffer table, Buffer weights,
                     Output out) {
  return guarded([&] {
    const Operands in(offsets, indices, *out);
    auto as = [&](auto t, auto s) {
      gather_sum<decltype(t), decltype(s)>(pool, in, table, weights, *out);
    };
    const bool alike = table.element_type() == out->element_type();
    // Integers are added and multiplied as unsigned. The bits are the same, and overflow is
    // defined.
    if (alike && out->element_type() == ffi::S32) return as(uint32_t{}, uint32_t{});
    if (alike && out->element_type() == ffi::S64) return as(uint64_t{}, uint64_t{});
    with_floats(*out, table, as);
  });
}

ffi::Error GatherDot(Pool pool, Buffer offsets, Buffer indices, Buffer table, Buffer per_row,
                     Output out) {
  return guarded([&] {
    with_floats(*out, table, [&](auto t, auto s) {
      gather_dot<decltype(t), decltype(s)>(pool, {offsets, indices, *out}, table, per_row, *out);
    });
  });
}

ffi::Error ScatterSum(Pool pool, Buffer offsets, Buffer indices, Buffer weights, Buffer per_row,
                      Output out) {
  return guarded([&] {
    with_float(*out, [&](auto zero) {
      scatter_sum<decltype(zero)>(pool, {offsets, indices, *out}, weights, per_row, *out);
    });
  });
}

struct MinMax {
  int32_t lowest = INT32_MAX, highest = INT32_MIN;

  void add(MinMax other) {
    lowest = std::min(lowest, other.lowest), highest = std::max(highest, other.highest);
  }
};

// The lowest and the highest index of each member, in one pass. Two separate reductions would make
// a checked gather_sum a quarter slower.
ffi::Error IndexRange(Pool pool, Buffer offsets, Buffer indices, Output lowest, Output highest) {
  return guarded([&] {
    const Operands in(offsets, indices, *lowest);
    for (const Buffer& out : {*lowest, *highest}) {
      require(out.element_type() == ffi::S32 && out.element_count() == in.indices.size(), "output");
    }
    const std::vector<Task> tasks = plan_tasks(in.layout(1), false);
    std::vector<MinMax> parts(tasks.size()), ranges(in.indices.size());
    parallel_for(pool, tasks.size(), ranges.size() * in.capacity / (2 * kGrain), [&](int64_t t) {
      const Task task = tasks[t];
      const int32_t* from = in.indices[task.member];
      MinMax range;
      for (int64_t i = task.first_slot; i < task.end_slot; ++i) range.add({from[i], from[i]});
      parts[t] = range;
    });
    for (size_t t = 0; t < tasks.size(); ++t) ranges[tasks[t].member].add(parts[t]);
    for (size_t m = 0; m < ranges.size(); ++m) {
      data<int32_t>(*lowest)[m] = ranges[m].lowest, data<int32_t>(*highest)[m] = ranges[m].highest;
    }
  });
}

auto bind_indices() { return ffi::Ffi::Bind().Ctx<Pool>().Arg<Buffer>().Arg<Buffer>(); }

auto bind_lookup() { return bind_indices().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>(); }

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_index_range, IndexRange,
                              bind_indices().Ret<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_gather_sum, GatherSum, bind_lookup());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_gather_dot, GatherDot, bind_lookup());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_scatter_sum, ScatterSum, bind_lookup());

#pragma GCC visibility pop

}  // namespace ragged
