// What every FFI handler needs: checks of shapes and types, and the batch's layout.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>

#include "rows.h"

namespace ragged {

namespace ffi = xla::ffi;
using Buffer = ffi::AnyBuffer;
using Output = ffi::Result<Buffer>;
using Offsets = ffi::Buffer<ffi::S32>;

inline void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(std::string("ragged kernel: unexpected ") + what);
}

// Runs `body`, and turns an exception into an error, because none may cross into XLA.
template <class F>
ffi::Error guarded(F body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

// `other` must have the shape of `slots`, but for its size on the axis after the batch axes.
inline void require_shape(Offsets offsets, Buffer slots, Buffer other, int64_t size) {
  const auto dims = slots.dimensions();
  require(other.dimensions().size() == dims.size(), "rank");
  for (size_t d = 0; d < dims.size(); ++d) {
    require(other.dimensions()[d] == (d + 1 == offsets.dimensions().size() ? size : dims[d]),
            "shape");
  }
}

inline void require_per_row(Offsets offsets, Buffer slots, Buffer per_row) {
  require_shape(offsets, slots, per_row, offsets.dimensions().back() - 1);
}

using Dimensions = ffi::Span<const int64_t>;

// Returns one pointer per member of the batch, to that member's part of `array`. The array has the
// shape `dims`, and its first `rank` axes are batch axes, with the sizes in `batch`. It may have
// size 1 on a batch axis instead. The members along that axis then get the same pointer.
template <class T>
std::vector<const T*> member_starts(const T* array, Dimensions dims, Dimensions batch,
                                    size_t rank) {
  int64_t size = 1;
  for (size_t d = rank; d < dims.size(); ++d) size *= dims[d];
  std::vector<const T*> starts{array};
  for (size_t d = rank; d-- > 0; size *= dims[d]) {
    require(dims[d] == batch[d] || dims[d] == 1, "batch shape");
    const size_t inner = starts.size();
    const int64_t stride = dims[d] == 1 ? 0 : size;
    starts.resize(inner * batch[d]);
    for (size_t i = inner; i < starts.size(); ++i) starts[i] = starts[i - inner] + stride;
  }
  return starts;
}

// Checks that a call's buffers fit together, and returns their sizes. These are the shapes:
//   offsets        [*batch, rows + 1], or size 1 on a batch axis whose members share them
//   slots, others  [*batch, capacity, *features], all of one dtype
//   per_row        [*batch, rows, *features], of that dtype too
inline Layout layout_of(Offsets offsets, Buffer slots, std::initializer_list<Buffer> others,
                        const Buffer* per_row = nullptr) {
  const auto dims = slots.dimensions(), offset_dims = offsets.dimensions();
  require(offset_dims.size() >= 1 && offset_dims.size() <= dims.size(), "rank");
  const size_t axis = offset_dims.size() - 1;
  Layout layout{member_starts(offsets.typed_data(), offset_dims, dims, axis), offset_dims[axis] - 1,
                dims[axis], 1};
  require(layout.num_rows >= 0, "offsets");
  require(layout.capacity <= INT32_MAX, "capacity");
  for (size_t d = axis + 1; d < dims.size(); ++d) layout.width *= dims[d];

  auto require_alike = [&](const Buffer& other, int64_t size) {
    require(other.element_type() == slots.element_type(), "dtype");
    require_shape(offsets, slots, other, size);
  };
  for (const Buffer& other : others) require_alike(other, layout.capacity);
  if (per_row) require_alike(*per_row, layout.num_rows);

  if (layout.width == 0) layout = Layout{{}, 0, 0, 1};  // Nothing to read or write.
  return layout;
}

// XLA maps large buffers afresh for each call, and faulting them in page by page costs more
// than filling them. NumPy gives the same hint for its arrays. RAGGED_HUGE_PAGES=0 turns it off.
inline void prefer_huge_pages([[maybe_unused]] const Buffer& out) {
#ifdef MADV_HUGEPAGE
  static const bool wanted = [] {
    const char* setting = std::getenv("RAGGED_HUGE_PAGES");
    return !setting || std::string_view(setting) != "0";
  }();
  constexpr uintptr_t kHuge = 2 << 20;
  if (!wanted || out.size_bytes() < 2 * kHuge) return;
  // Rounded inwards, because the memory on either side is not ours. The hint changes no contents.
  const auto start = reinterpret_cast<uintptr_t>(out.untyped_data());
  const uintptr_t low = (start + kHuge - 1) & -kHuge, high = (start + out.size_bytes()) & -kHuge;
  madvise(reinterpret_cast<void*>(low), high - low, MADV_HUGEPAGE);
#endif
}

template <class T>
T* data(const Buffer& buffer) {
  return static_cast<T*>(buffer.untyped_data());
}

// Where each member finds its elements in `x`, which has the features of `slots` but any number of
// elements, and which the members may share.
inline std::vector<const char*> member_elements(Offsets offsets, Buffer x, Buffer slots) {
  const size_t rank = offsets.dimensions().size() - 1;
  const Dimensions batch = slots.dimensions();
  require(x.dimensions().size() == batch.size(), "rank");
  for (size_t d = rank + 1; d < batch.size(); ++d) require(x.dimensions()[d] == batch[d], "shape");
  std::vector<int64_t> in_bytes(x.dimensions().begin(), x.dimensions().end());
  in_bytes.push_back(ffi::ByteWidth(x.element_type()));
  return member_starts(data<const char>(x), in_bytes, batch, rank);
}

// Calls `call` with a float or a double, whichever the buffer holds.
template <class F>
void with_float(const Buffer& buffer, F call) {
  if (buffer.element_type() == ffi::F32) return call(float{});
  require(buffer.element_type() == ffi::F64, "dtype");
  call(double{});
}

// The arguments that most handlers start with: the thread pool, the offsets and one array.
inline auto bind_rows() { return ffi::Ffi::Bind().Ctx<Pool>().Arg<Offsets>().Arg<Buffer>(); }

}  // namespace ragged
