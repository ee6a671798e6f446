cmake_minimum_required(VERSION 3.19)
project(ragged LANGUAGES CXX)

option(RAGGED_WERROR "Treat compiler warnings as errors" OFF)
option(RAGGED_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(RAGGED_CUDA "Build the CUDA kernels too" OFF)

include("${CMAKE_CURRENT_SOURCE_DIR}/common.cmake")

if(RAGGED_CUDA)
  add_subdirectory(../../cuda/csrc cuda)
endif()

# -O3 takes half as long again to compile, for no gain.
set(OPTIMISE -O2 -ftree-vectorize)
if(RAGGED_SANITIZE)
  set(OPTIMISE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB SOURCES CONFIGURE_DEPENDS *.cc)
file(GLOB HEADERS CONFIGURE_DEPENDS *.h)
add_fingerprint(library.cc ${SOURCES} ${HEADERS})

# Each instruction set gets a library of its own. In a shared one, the linker could keep
# the AVX2 copy of an inline function and call it on a CPU without AVX2.
function(add_kernels name)
  add_ragged_library(${name} ${SOURCES})
  target_compile_options(${name} PRIVATE ${OPTIMISE} -ffp-contract=fast ${ARGN})
  # Every kernel includes this, and parsing it is a large part of the install's time.
  target_precompile_headers(${name} PRIVATE <xla/ffi/api/ffi.h>)
endfunction()

add_kernels(ragged_baseline)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" RAGGED_X86_64)
if(RAGGED_X86_64)
  add_kernels(ragged_avx2 -mavx2 -mfma)
  target_precompile_headers(ragged_avx2 PRIVATE <immintrin.h>)
endif()
