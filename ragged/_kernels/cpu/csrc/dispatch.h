// Turns the dtype of a buffer and the name of an operation into template arguments.
#pragma once

#include "ffi.h"
#include "ops.h"

namespace ragged {

// XLA's name for T, which has 4 or 8 bytes. An unsigned T stands for the signed dtype.
template <class T>
constexpr ffi::DataType kDtype =
    std::is_floating_point_v<T> ? (sizeof(T) == 4 ? ffi::F32 : ffi::F64)
                                : (sizeof(T) == 4 ? ffi::S32 : ffi::S64);

// Calls `call` with a zero of the buffer's type.
template <class F>
void with_number(const Buffer& buffer, F call) {
  if (buffer.element_type() == ffi::S32) return call(int32_t{});
  if (buffer.element_type() == ffi::S64) return call(int64_t{});
  with_float(buffer, call);
}

// Calls call(operation, zero), with a struct from ops.h and a zero of the type to compute in.
template <class F>
void with_op(std::string_view op, const Buffer& buffer, F call) {
  with_number(buffer, [&](auto zero) {
    using T = decltype(zero);
    // Integers are added and multiplied as unsigned. The bits are the same, and overflow is
    // defined.
    using A = std::conditional_t<std::is_floating_point_v<T>, T, Unsigned<T>>;
    if (op == "sum") return call(Sum<A>{}, A{});
    if (op == "prod") return call(Prod<A>{}, A{});
    if (op == "max") return call(Max<T>{}, T{});
    if (op == "min") return call(Min<T>{}, T{});
    require(false, "operation");
  });
}

}  // namespace ragged
