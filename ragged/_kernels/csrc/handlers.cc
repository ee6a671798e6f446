// The FFI handlers: they check shapes and types, and choose a kernel.
#include "ffi.h"
#include "kernels.h"

namespace ragged {
namespace {

template <class F>
void with_op(std::string_view op, const Buffer& buffer, F call) {
  // Integers add and multiply as unsigned: the same bits, and wrapping is defined.
  auto with_types = [&](auto ordered, auto arithmetic) {
    using T = decltype(ordered);
    using A = decltype(arithmetic);
    if (op == "sum") return call(Sum<A>{}, A{});
    if (op == "prod") return call(Prod<A>{}, A{});
    if (op == "max") return call(Max<T>{}, T{});
    if (op == "min") return call(Min<T>{}, T{});
    if constexpr (std::is_floating_point_v<T>) {
      if (op == "logsumexp") return call(LogSumExp<T>{}, T{});
    }
    require(false, "operation");
  };
  if (buffer.element_type() == ffi::S32) return with_types(int32_t{}, uint32_t{});
  if (buffer.element_type() == ffi::S64) return with_types(int64_t{}, uint64_t{});
  with_float(buffer, [&](auto zero) { with_types(zero, zero); });
}

ffi::Error Reduce(Pool pool, Offsets offsets, Buffer x, Output out, std::string_view op) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {}, &*out);
    with_op(op, x, [&](auto operation, auto zero) {
      using T = decltype(zero);
      reduce<decltype(operation)>(pool, layout, data<const T>(x), data<T>(*out));
    });
  });
}

ffi::Error Broadcast(Pool pool, Offsets offsets, Buffer per_row, Output out) {
  return guarded([&] {
    Layout layout = layout_of(offsets, *out, {}, &per_row);
    const int64_t bytes = layout.width * ffi::ByteWidth(per_row.element_type());
    require(bytes > 0, "dtype");
    auto as = [&](auto word) {
      using T = decltype(word);
      layout.width = bytes / sizeof(T);
      broadcast(pool, layout, data<const T>(per_row), data<T>(*out));
    };
    if (bytes % 8 == 0) return as(uint64_t{});
    if (bytes % 4 == 0) return as(uint32_t{});
    if (bytes % 2 == 0) return as(uint16_t{});
    as(uint8_t{});
  });
}

ffi::Error Scan(Pool pool, Offsets offsets, Buffer x, Output out, std::string_view op, bool reverse,
                bool exclusive) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {*out});
    with_op(op, x, [&](auto operation, auto zero) {
      using Op = decltype(operation);
      using T = decltype(zero);
      if (reverse) return scan<Op, true>(pool, layout, exclusive, data<const T>(x), data<T>(*out));
      scan<Op, false>(pool, layout, exclusive, data<const T>(x), data<T>(*out));
    });
  });
}

ffi::Error Softmax(Pool pool, Offsets offsets, Buffer x, Output out, bool log) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {*out});
    with_float(x, [&](auto zero) {
      using T = decltype(zero);
      if (log) return softmax<true>(pool, layout, data<const T>(x), data<T>(*out));
      softmax<false>(pool, layout, data<const T>(x), data<T>(*out));
    });
  });
}

ffi::Error Recurrence(Pool pool, Offsets offsets, Buffer decay, Buffer input, Output out,
                      bool reverse) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, input, {decay, *out});
    with_float(input, [&](auto zero) {
      using T = decltype(zero);
      recurrence(pool, layout, reverse, data<const T>(decay), data<const T>(input), data<T>(*out));
    });
  });
}

// Fails if any member is bad, with that member's numbers in place of {0}, {1}, ...
ffi::Error Check(ffi::Buffer<ffi::PRED> bad, ffi::Buffer<ffi::S32> numbers,
                 ffi::ResultBuffer<ffi::PRED> ok, std::string_view message) {
  const size_t members = bad.element_count();
  if (ok->element_count() != members) return ffi::Error::Internal("ragged check: unexpected shape");
  for (size_t member = 0; member < members; ++member) {
    ok->typed_data()[member] = true;
    if (!bad.typed_data()[member]) continue;
    std::string text(message);
    const size_t count = numbers.element_count() / members;
    for (size_t k = 0; k < count; ++k) {
      const std::string field = "{" + std::to_string(k) + "}";
      for (size_t at; (at = text.find(field)) != std::string::npos;) {
        text.replace(at, field.size(), std::to_string(numbers.typed_data()[member * count + k]));
      }
    }
    return ffi::Error(ffi::ErrorCode::kFailedPrecondition, text);
  }
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_reduce, Reduce,
                              bind_rows().Ret<Buffer>().Attr<std::string_view>("op"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_broadcast, Broadcast, bind_rows().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_scan, Scan,
                              bind_rows()
                                  .Ret<Buffer>()
                                  .Attr<std::string_view>("op")
                                  .Attr<bool>("reverse")
                                  .Attr<bool>("exclusive"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_softmax, Softmax, bind_rows().Ret<Buffer>().Attr<bool>("log"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_recurrence, Recurrence,
                              bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<bool>("reverse"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_check, Check,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::PRED>>()
                                  .Arg<ffi::Buffer<ffi::S32>>()
                                  .Ret<ffi::Buffer<ffi::PRED>>()
                                  .Attr<std::string_view>("message"));

// Asked of the baseline build, to learn whether the AVX2 build may be loaded.
extern "C" int ragged_cpu_has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return 0;
#endif
}

#pragma GCC visibility pop

}  // namespace ragged
