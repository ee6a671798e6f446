cmake_minimum_required(VERSION 3.19)
project(ragged LANGUAGES CXX)

option(RAGGED_WERROR "Treat compiler warnings as errors" OFF)
option(RAGGED_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

# Locate XLA's headers without importing jaxlib.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB_DIR
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(Threads REQUIRED)

# -O3 takes half as long again to compile, for no gain.
set(OPTIMISE -O2 -ftree-vectorize)
if(RAGGED_SANITIZE)
  set(OPTIMISE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB SOURCES CONFIGURE_DEPENDS *.cc)
file(GLOB HEADERS CONFIGURE_DEPENDS *.h)

# The loader refuses a library whose fingerprint is not that of the sources beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${SOURCES} ${HEADERS})
execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/../fingerprint.py"
  OUTPUT_VARIABLE FINGERPRINT
  OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
set_source_files_properties(
  library.cc PROPERTIES COMPILE_DEFINITIONS "RAGGED_FINGERPRINT=\"${FINGERPRINT}\"")

# Each instruction set gets a library of its own. In a shared one, the linker could keep
# the AVX2 copy of an inline function and call it on a CPU without AVX2.
function(add_kernels name)
  add_library(${name} MODULE ${SOURCES})
  set_target_properties(
    ${name}
    PROPERTIES PREFIX "lib"
               SUFFIX ".so"
               CXX_STANDARD 17
               CXX_STANDARD_REQUIRED ON
               CXX_EXTENSIONS OFF
               CXX_VISIBILITY_PRESET hidden
               VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${name} SYSTEM PRIVATE "${JAXLIB_DIR}/include")
  target_compile_options(${name} PRIVATE ${OPTIMISE} -Wall -Wextra -ffp-contract=fast
                                         $<$<BOOL:${RAGGED_WERROR}>:-Werror> ${ARGN})
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION ragged/_kernels/lib)
endfunction()

add_kernels(ragged_baseline)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" RAGGED_X86_64)
if(RAGGED_X86_64)
  add_kernels(ragged_avx2 -mavx2 -mfma)
endif()
