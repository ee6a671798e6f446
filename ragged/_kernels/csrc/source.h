// The input of a reduction. A narrow dtype is widened a batch at a time, so that no wide copy
// of the whole is ever made.
#pragma once

#include <memory>

#include "ffi.h"
#include "simd.h"

namespace ragged {

template <class To, class From>
RAGGED_INLINE To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct BFloat16 {
  uint16_t bits;
  operator float() const { return same_bits<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;
  // Without a branch, so that it vectorises, or a subnormal float, which XLA flushes to zero.
  operator float() const {
    const int32_t rest = bits & 0x7fff;
    const uint32_t normal = (rest << 13) + ((rest >= 0x7c00 ? 224 : 112) << 23);
    const uint32_t small = same_bits<uint32_t>(float(rest) * 0x1p-24f), is_small = -(rest < 0x400);
    return same_bits<float>((small & is_small) | (normal & ~is_small) | (bits & 0x8000u) << 16);
  }
};

template <class T>
class Source {
 public:
  struct Scalars {
    const T* data;
    int64_t room;  // How many more may be read.
    std::unique_ptr<T[]> owner;
  };

  explicit Source(const Buffer& buffer)
      : data_(buffer.untyped_data()), size_(buffer.element_count()), widen_(find_widen(buffer)) {}

  Scalars read(int64_t first, int64_t count) const {
    if (!widen_) return {static_cast<const T*>(data_) + first, size_ - first - count, nullptr};
    std::unique_ptr<T[]> wide(new T[count + kLanes<T>]);
    widen_(data_, first, count, wide.get());
    store(wide.get() + count, Vec<T>{});
    return {wide.get(), kLanes<T>, std::move(wide)};
  }

 private:
  using Widen = void (*)(const void*, int64_t, int64_t, T*);

  template <class From>
  static void widen(const void* from, int64_t first, int64_t count, T* to) {
    const From* narrow = static_cast<const From*>(from) + first;
    for (int64_t i = 0; i < count; ++i) to[i] = T(narrow[i]);
  }

  static Widen find_widen(const Buffer& buffer) {
    constexpr bool kFloat = std::is_floating_point_v<T>;
    constexpr auto kOwn = sizeof(T) == 4 ? (kFloat ? ffi::F32 : ffi::S32)
                                         : (kFloat ? ffi::F64 : ffi::S64);
    const auto type = buffer.element_type();
    if (type == kOwn) return nullptr;
    if (type == ffi::PRED || type == ffi::U8) return widen<uint8_t>;
    if (type == ffi::S8) return widen<int8_t>;
    if (type == ffi::U16) return widen<uint16_t>;
    if (type == ffi::S16) return widen<int16_t>;
    if (type == ffi::U32) return widen<uint32_t>;
    if constexpr (kFloat) {
      if (type == ffi::BF16) return widen<BFloat16>;
      if (type == ffi::F16) return widen<Float16>;
      if (type == ffi::S64) return widen<int64_t>;
    }
    require(type == ffi::S32, "dtype");
    return widen<int32_t>;
  }

  const void* data_;
  int64_t size_;
  Widen widen_;
};

}  // namespace ragged
