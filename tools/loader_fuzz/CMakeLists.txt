# The code that reads a file, built again with sanitizers and coverage. The rest comes from the checkout's library.
cmake_minimum_required(VERSION 3.22)
project(loader_fuzz LANGUAGES CXX)

set(root "${PROJECT_SOURCE_DIR}/../..")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
include("${root}/cmake/Torch.cmake")

file(GLOB sources CONFIGURE_DEPENDS "${root}/csrc/archive/*.cpp")
foreach(name ir/dominance ir/graph ir/missing_operator ir/parser ir/printer ir/verifier runtime/executable
        values/compare values/tables values/torch_names values/value)
  list(APPEND sources "${root}/csrc/${name}.cpp")
endforeach()

add_executable(fuzzer target.cpp ${sources})
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
target_compile_options(fuzzer PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(fuzzer PRIVATE ${sanitizers} LINKER:--allow-shlib-undefined)
target_include_directories(fuzzer PRIVATE "${root}/csrc" "${root}/csrc/include")
target_precompile_headers(fuzzer PRIVATE <ATen/core/Tensor.h> <ATen/core/ivalue.h>)
target_link_libraries(fuzzer PRIVATE "${root}/python/torchscribe/lib/libtorchscribe.so" torch::cpu)
