// The table and the indices of gather_sum and gather_dot. Every index is clamped before it is used.
#pragma once

#include "plan.cuh"

namespace ragged {

struct Lookup {
  Array indices, table;
  int last;  // The highest index that may be read, or -1 if the table has nothing to read.

  Lookup(const Call& call, const Plan& plan, const Buffer& all_indices, const Buffer& entries)
      : indices(array_of(call, all_indices, plan.capacity, 1)),
        table(array_of(call, entries, length_of(call, entries), plan.width)) {
    require(all_indices.type == Type::kInt32, "dtype");
    const int64_t length = plan.width ? length_of(call, entries) : 0;
    last = length > INT32_MAX ? INT32_MAX : int(length - 1);
  }

  RAGGED_DEVICE int entry(int index) const { return clamp(index, 0, last); }
};

}  // namespace ragged
