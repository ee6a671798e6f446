# It builds alone, for `make cuda`, or as a part of the build of the CPU kernels.
cmake_minimum_required(VERSION 3.19)
project(ragged_cuda LANGUAGES CXX)

option(RAGGED_WERROR "Treat compiler warnings as errors" OFF)
# Code for 8.0 also runs on 8.6 and 8.9. The driver compiles the PTX for any other card from 7.5 on.
set(RAGGED_CUDA_ARCHITECTURES "80;90;100;120" CACHE STRING "Compute capabilities to compile for")

include("${CMAKE_CURRENT_SOURCE_DIR}/../../cpu/csrc/common.cmake")

# NVIDIA's Python packages share one folder. CMake's own CUDA support expects a whole toolkit.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import nvidia.cu13 as x; print(*x.__path__, sep=';')"
  OUTPUT_VARIABLE FOLDERS
  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_program(NVCC nvcc PATHS ${FOLDERS} PATH_SUFFIXES bin NO_DEFAULT_PATH)
if(NOT NVCC)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no package nvidia-cuda-nvcc. "
                      "Install the dependency group 'cuda' of pyproject.toml.")
endif()
get_filename_component(TOOLKIT "${NVCC}/../.." ABSOLUTE)

# One PTX serves every architecture, so the slow half of the compiler runs once.
list(TRANSFORM RAGGED_CUDA_ARCHITECTURES PREPEND sm_ OUTPUT_VARIABLE CODES)
list(APPEND CODES compute_75)
list(JOIN CODES "," CODES)
set(NVCC_FLAGS -std=c++17 -O2 -ccbin "${CMAKE_CXX_COMPILER}" -arch=compute_75 -code=${CODES}
               -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra
               -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(RAGGED_WERROR)
  list(APPEND NVCC_FLAGS -Werror=all-warnings -Xcompiler=-Werror)
endif()

file(GLOB KERNELS CONFIGURE_DEPENDS *.cu)
file(GLOB HEADERS CONFIGURE_DEPENDS *.cuh *.h)
set(OBJECTS)
foreach(source ${KERNELS})
  get_filename_component(name "${source}" NAME_WE)
  add_custom_command(
    OUTPUT ${name}.o
    COMMAND "${NVCC}" ${NVCC_FLAGS} -c "${source}" -o ${name}.o
    DEPENDS "${source}" ${HEADERS}
    VERBATIM)
  list(APPEND OBJECTS "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
endforeach()

add_ragged_library(ragged_cuda handlers.cc ${OBJECTS})
add_fingerprint(handlers.cc ${KERNELS} ${HEADERS})
target_compile_options(ragged_cuda PRIVATE -O2)
target_include_directories(ragged_cuda SYSTEM PRIVATE "${TOOLKIT}/include")
# The runtime is linked in and hidden, so the library needs only the driver, and cannot clash with
# the runtime that JAX loads.
target_link_libraries(ragged_cuda PRIVATE "${TOOLKIT}/lib/libcudart_static.a" ${CMAKE_DL_LIBS} rt)
target_link_options(ragged_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
