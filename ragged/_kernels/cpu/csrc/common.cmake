# What the builds of the CPU kernels and of the CUDA kernels share.

# Locate XLA's headers without importing jaxlib.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB_DIR
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(Threads REQUIRED)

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
