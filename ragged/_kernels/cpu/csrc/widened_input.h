// Gives a reduction its input as type T, with the elements that `where` leaves out replaced.
//
// The input may have a narrower dtype, such as bool or bfloat16. It is converted a chunk at a time,
// so that the whole array is never copied. An input that needs no change is read in place.
#pragma once

#include <memory>

#include "dispatch.h"
#include "half_precision.h"

namespace ragged {

template <class T>
class WidenedInput {
 public:
  struct Scalars {
    const T* data;
    int64_t room;                // How many scalars after the requested ones may safely be read.
    std::unique_ptr<T[]> owner;  // Null if `data` points into the input.
  };

  explicit WidenedInput(const Buffer& buffer)
      : data_(buffer.untyped_data()), size_(buffer.element_count()), widen_(find_widen(buffer)) {}

  // The same input, but with `fill` where a flag is false. Each flag covers `width` scalars.
  WidenedInput only_where(const uint8_t* flags, int64_t width, T fill) const {
    WidenedInput input = *this;
    input.flags_ = flags, input.flag_width_ = width, input.fill_ = fill;
    return input;
  }

  // `count` scalars from scalar `first` on. They must be whole elements.
  Scalars read(int64_t first, int64_t count) const {
    const T* own = widen_ ? nullptr : static_cast<const T*>(data_) + first;
    if (!widen_ && !flags_) return {own, size_ - first - count, nullptr};
    T* const wide = new T[count + kRoom];
    Scalars copy{wide, kRoom, std::unique_ptr<T[]>(wide)};
    if (widen_) widen_(data_, first, count, wide);
    if (flags_) mask(widen_ ? wide : own, flags_ + first / flag_width_, count, wide);
    std::fill_n(wide + count, kRoom, T{});
    return copy;
  }

 private:
  using Widen = void (*)(const void*, int64_t, int64_t, T*);
  // The most that EvenRows in row_walks.h needs to read past the end of a chunk.
  static constexpr int64_t kRoom = 18 * kLanes<T>;

  RAGGED_ONCE void mask(const T* from, const uint8_t* flags, int64_t count, T* to) const {
    const T fill = fill_;
    const int64_t width = flag_width_;
    if (width == 1) {
      for (int64_t i = 0; i < count; ++i) {
        const T x = from[i];
        to[i] = flags[i] ? x : fill;
      }
      return;
    }
    for (int64_t i = 0; i < count; i += width, ++flags) {
      for (int64_t j = i; j < i + width; ++j) to[j] = *flags ? from[j] : fill;
    }
  }

  template <class From>
  static void widen(const void* from, int64_t first, int64_t count, T* to) {
    const From* narrow = static_cast<const From*>(from) + first;
    if constexpr (std::is_class_v<From>) {
      int64_t i = 0;
      for (; i + kLanes<T> <= count; i += kLanes<T>) store(to + i, ragged::read<T>(narrow + i));
      store(to + i, ragged::read<T>(narrow + i, count - i));
    } else {
      for (int64_t i = 0; i < count; ++i) to[i] = T(narrow[i]);
    }
  }

  // The function that converts this buffer to T, or null if it holds T already.
  static Widen find_widen(const Buffer& buffer) {
    const auto type = buffer.element_type();
    if (type == kDtype<T>) return nullptr;
    if (type == ffi::PRED || type == ffi::U8) return widen<uint8_t>;
    if (type == ffi::S8) return widen<int8_t>;
    if (type == ffi::U16) return widen<uint16_t>;
    if (type == ffi::S16) return widen<int16_t>;
    if constexpr (std::is_same_v<T, float>) {
      if (type == ffi::BF16) return widen<Bfloat16>;
      if (type == ffi::F16) return widen<Float16>;
    }
    if (std::is_floating_point_v<T> && type == ffi::S64) return widen<int64_t>;
    require(type == ffi::S32, "dtype");
    return widen<int32_t>;
  }

  const void* data_;
  int64_t size_;
  Widen widen_;
  const uint8_t* flags_ = nullptr;
  int64_t flag_width_ = 1;
  T fill_ = {};
};

}  // namespace ragged
