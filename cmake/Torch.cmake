# Defines torch::cpu, torch::python and TORCH_VERSION from the PyTorch in TORCH_DIR, or else the one that
# Python_EXECUTABLE would import. PyTorch's own CMake package is not used: with a CUDA wheel it demands a whole toolkit.
if(NOT TORCH_DIR)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch. Install torch first.")
  endif()
endif()

cmake_path(ABSOLUTE_PATH TORCH_DIR)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${TORCH_DIR}/version.py")
file(STRINGS "${TORCH_DIR}/version.py" TORCH_VERSION REGEX "^__version__ = ")
string(REGEX REPLACE "^__version__ = .(.*).$" "\\1" TORCH_VERSION "${TORCH_VERSION}")

set(torch_headers "${TORCH_DIR}/include")
if(DEFINED CACHE{TORCH_DIR})
  # A named PyTorch is often in a temporary environment. A link gives ccache the same path to its headers each time.
  string(REGEX REPLACE "\\+.*" "" release "${TORCH_VERSION}")
  set(torch_headers "${PROJECT_BINARY_DIR}/torch-${release}")
  file(CREATE_LINK "${TORCH_DIR}/include" "${torch_headers}" SYMBOLIC)
endif()

add_library(torch::cpu INTERFACE IMPORTED)
target_include_directories(torch::cpu INTERFACE "${torch_headers}")
target_link_libraries(torch::cpu INTERFACE "${TORCH_DIR}/lib/libtorch_cpu.so" "${TORCH_DIR}/lib/libc10.so")

# pybind11 comes with PyTorch's headers, in the version that libtorch_python was built with.
add_library(torch::python INTERFACE IMPORTED)
target_link_libraries(torch::python INTERFACE "${TORCH_DIR}/lib/libtorch_python.so")
