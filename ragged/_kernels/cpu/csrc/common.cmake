# What the builds of the CPU kernels and of the CUDA kernels share.

find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)

set(FIND_JAXLIB [[
from importlib.metadata import distribution
jaxlib = distribution("jaxlib")
print(jaxlib.version, jaxlib.locate_file("jaxlib"))
]])

# Sets `name`_VERSION and `name`_DIR for the jaxlib that Python finds. They are empty if it has none.
function(find_jaxlib name)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" ${ARGN} -c "${FIND_JAXLIB}"
    OUTPUT_VARIABLE found
    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  string(REGEX MATCH "^([^ ]+) (.+)$" found "${found}")
  set(${name}_VERSION "${CMAKE_MATCH_1}" PARENT_SCOPE)
  set(${name}_DIR "${CMAKE_MATCH_2}" PARENT_SCOPE)
endfunction()

# XLA accepts kernels built on older headers for only about a year. So the user's own jaxlib comes
# first, unless it is so old that pip is about to replace it. pip hides the user's packages from a
# build by setting PYTHONPATH and PYTHONNOUSERSITE, both of which -E ignores.
find_jaxlib(JAXLIB)
if("$ENV{PYTHONNOUSERSITE}")
  find_jaxlib(USERS_JAXLIB -E)
endif()
if(USERS_JAXLIB_VERSION VERSION_GREATER_EQUAL 0.10.2)
  set(JAXLIB_VERSION "${USERS_JAXLIB_VERSION}")
  set(JAXLIB_DIR "${USERS_JAXLIB_DIR}")
endif()
if(NOT JAXLIB_DIR)
  message(FATAL_ERROR "The kernels need XLA's headers. Install jaxlib for ${Python_EXECUTABLE}.")
endif()
message(STATUS "Using the headers of jaxlib ${JAXLIB_VERSION}")

# The loader refuses a library whose fingerprint is not that of the sources beside it. This compiles
# it into `source`, and computes it again when that or any of the other files changes.
function(add_fingerprint source)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source} ${ARGN})
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../fingerprint.py"
            "${CMAKE_CURRENT_SOURCE_DIR}"
    OUTPUT_VARIABLE FINGERPRINT
    OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  set_source_files_properties(
    ${source} PROPERTIES COMPILE_DEFINITIONS "RAGGED_FINGERPRINT=\"${FINGERPRINT}\"")
endfunction()

function(add_ragged_library name)
  add_library(${name} MODULE ${ARGN})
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
  target_compile_options(${name} PRIVATE -Wall -Wextra $<$<BOOL:${RAGGED_WERROR}>:-Werror>)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION ragged/_kernels/lib)
endfunction()
