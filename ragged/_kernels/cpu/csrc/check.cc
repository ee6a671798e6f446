// The run-time check: raises an error with a given message if a flag is true.
//
// A callback to Python could do the same, but JAX does not cache a program with a callback on disk.
#include "ffi.h"

namespace ragged {
namespace {

// Fails at the first member whose flag is true. That member's numbers replace {0}, {1}, ... in the
// message.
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

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_check, Check,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::PRED>>()
                                  .Arg<ffi::Buffer<ffi::S32>>()
                                  .Ret<ffi::Buffer<ffi::PRED>>()
                                  .Attr<std::string_view>("message"));

#pragma GCC visibility pop

}  // namespace ragged
