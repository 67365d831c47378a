cmake_minimum_required(VERSION 3.22)
project(torchscribe LANGUAGES CXX)

set(TORCHSCRIBE_PACKAGE_DIR "${PROJECT_SOURCE_DIR}/python/torchscribe" CACHE PATH
    "The Python package that receives _C, bin/, include/ and lib/")
option(TORCHSCRIBE_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Here every CPU has a fused multiply-add, and Python's arithmetic rounds twice.
  string(APPEND CMAKE_CXX_FLAGS " -ffp-contract=off -Wno-psabi")
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
include(cmake/Torch.cmake)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let clones share results; the sloppiness is what ccache needs for precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}"
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${CCACHE}")
endif()

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE csrc csrc/include)
target_link_libraries(settings INTERFACE torch::cpu Threads::Threads ${CMAKE_DL_LIBS})
# at::parallel_for is inline. The run path finds PyTorch's own OpenMP runtime first.
target_compile_options(settings INTERFACE -fopenmp)
target_link_options(settings INTERFACE -fopenmp)
# GCC 12 reports -Wrestrict inside std::string's own operator+ (GCC bug 105329).
target_compile_options(settings INTERFACE -Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -fpch-preprocess> $<$<BOOL:${TORCHSCRIBE_WERROR}>:-Werror>)

# PyTorch's headers take longer to parse than most of our files take to compile.
file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
add_library(precompiled OBJECT "${PROJECT_BINARY_DIR}/precompiled.cpp")
target_link_libraries(precompiled PRIVATE settings)
target_precompile_headers(precompiled PRIVATE <ATen/core/Tensor.h> <ATen/core/ivalue.h>)

# Each folder of csrc/ is one object library, named after it.
function(add_folder name)
  file(GLOB sources CONFIGURE_DEPENDS "csrc/${name}/*.cpp")
  add_library(${name} OBJECT ${sources} "${PROJECT_BINARY_DIR}/precompiled.cpp")
  target_link_libraries(${name} PRIVATE settings)
endfunction()

set(core_folders system values ir dense layers conv kernels cuda_layers autodiff ops passes replay runtime archive api)
foreach(folder IN LISTS core_folders)
  add_folder(${folder})
  target_precompile_headers(${folder} REUSE_FROM precompiled)
endforeach()

# The simd/ folders of dense/ and kernels/ are compiled once for each instruction set; see csrc/dense/isa.h.
function(add_simd name isa lanes files)
  file(GLOB sources CONFIGURE_DEPENDS csrc/${files}.cpp)
  string(MAKE_C_IDENTIFIER ${name}_${isa} target)
  string(REGEX REPLACE "::.*" "" base ${isa})
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE settings)
  target_compile_definitions(${target} PRIVATE
      TORCHSCRIBE_ISA=${isa} TORCHSCRIBE_BASE_ISA=${base} TORCHSCRIBE_LANES=${lanes})
  target_compile_options(${target} PRIVATE ${ARGN})
  set(core_folders ${core_folders} ${target} PARENT_SCOPE)
endfunction()

macro(add_instruction_set isa lanes)
  add_simd(simd ${isa} ${lanes} dense/simd/* -ffp-contract=fast ${ARGN})
  add_simd(narrow ${isa} ${lanes} kernels/simd/* -ffp-contract=off -fno-math-errno -DTORCHSCRIBE_WIDTH=narrow -DWIDEST_BITS=32 ${ARGN})
  add_simd(wide ${isa} ${lanes} kernels/simd/* -ffp-contract=off -fno-math-errno -DTORCHSCRIBE_WIDTH=wide -DWIDEST_BITS=64 ${ARGN})
endmacro()

set_source_files_properties(csrc/dense/simd/narrow_panels.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
add_instruction_set(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma)
  add_instruction_set(avx2 8 -mavx2 -mfma)
  add_instruction_set(avx512 16 ${avx512})
  add_simd(simd avx2::with_vnni 8 dense/simd/narrow_product -ffp-contract=fast -mavx2 -mfma -mavxvnni)
  add_simd(simd avx512::with_vnni 16 dense/simd/narrow_product -ffp-contract=fast ${avx512} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_simd(simd baseline::with_dot 4 dense/simd/narrow_product -ffp-contract=fast -march=armv8.2-a+dotprod)
endif()

set(unicode_tables "${PROJECT_BINARY_DIR}/generated/unicode_tables.inc")
add_custom_command(OUTPUT "${unicode_tables}" DEPENDS csrc/values/unicode_tables.py
    COMMAND Python::Interpreter "${PROJECT_SOURCE_DIR}/csrc/values/unicode_tables.py" "${unicode_tables}")
target_sources(values PRIVATE "${unicode_tables}")
set_source_files_properties(csrc/values/arithmetic.cpp PROPERTIES
    COMPILE_DEFINITIONS BUILT_BY_PYTHON_3=${Python_VERSION_MINOR})
target_include_directories(values PRIVATE "${PROJECT_BINARY_DIR}/generated")
# Or GCC merges the interpreter's jumps into one again.
set_source_files_properties(csrc/runtime/interpreter.cpp PROPERTIES
    COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fno-gcse;-fno-crossjumping>")
set_source_files_properties(csrc/values/transformed_tensors.cpp csrc/runtime/transforms.cpp
    csrc/kernels/cuda_graph.cpp PROPERTIES INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/cmake/stubs")

# Generated kernels begin with the text of these headers.
set(embedded "")
foreach(name vectors element math storage)
  file(READ csrc/simd/${name}.h text)
  string(APPEND embedded "constexpr char ${name}[] = R\"header(${text})header\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS csrc/simd/${name}.h)
endforeach()
file(CONFIGURE OUTPUT generated/simd_headers.inc CONTENT "namespace embedded {\n@embedded@}\n" @ONLY)
target_include_directories(kernels PRIVATE "${PROJECT_BINARY_DIR}/generated")

# A checkout also gets the absolute folders of what it links. A wheel sets CMAKE_BUILD_WITH_INSTALL_RPATH, and does not.
function(set_run_path target)
  set_target_properties(${target} PROPERTIES BUILD_RPATH "${ARGN}" INSTALL_RPATH "${ARGN}")
endfunction()

# The core library. It does not link Python.
add_library(torchscribe SHARED)
target_link_libraries(torchscribe PRIVATE ${core_folders} settings)
target_link_options(torchscribe PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions)
set_target_properties(torchscribe PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${TORCHSCRIBE_PACKAGE_DIR}/lib")
set_run_path(torchscribe "$ORIGIN/../../torch/lib")

file(GLOB runner_sources CONFIGURE_DEPENDS csrc/api/run/*.cpp)
add_executable(torchscribe-run ${runner_sources})
target_link_libraries(torchscribe-run PRIVATE torchscribe settings)
target_link_options(torchscribe-run PRIVATE LINKER:--allow-shlib-undefined)
set_target_properties(torchscribe-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${TORCHSCRIBE_PACKAGE_DIR}/bin")
set_run_path(torchscribe-run "$ORIGIN/../lib" "$ORIGIN/../../torch/lib")

# A wheel installs this beside `python`, where PyTorch's folder has no fixed relative path.
add_executable(launcher csrc/api/launcher/main.cpp)
target_compile_definitions(launcher PRIVATE TORCHSCRIBE_PYTHON="python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
target_compile_options(launcher PRIVATE $<TARGET_PROPERTY:settings,INTERFACE_COMPILE_OPTIONS>)
set_target_properties(launcher PROPERTIES
    OUTPUT_NAME torchscribe-run RUNTIME_OUTPUT_DIRECTORY "${TORCHSCRIBE_PACKAGE_DIR}/bin/launcher")

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/python/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${binding_sources})
target_link_libraries(_C PRIVATE torchscribe settings torch::python)
target_precompile_headers(_C PRIVATE <pybind11/pybind11.h> <pybind11/stl.h> <ATen/core/Tensor.h> <ATen/core/ivalue.h>)
set_target_properties(_C PROPERTIES
    CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "${TORCHSCRIBE_PACKAGE_DIR}")
set_run_path(_C "$ORIGIN/lib" "$ORIGIN/../torch/lib")
# Importing the package compares this with the PyTorch at hand.
add_custom_command(TARGET _C POST_BUILD COMMAND echo "${TORCH_VERSION}" > "${TORCHSCRIBE_PACKAGE_DIR}/lib/torch-version.txt")

include(cmake/Package.cmake)
