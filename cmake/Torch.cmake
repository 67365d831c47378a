# Defines torch::cpu and torch::python from the PyTorch that Python_EXECUTABLE would import.
# PyTorch's own CMake package is not used: with a CUDA wheel it demands a whole CUDA toolkit.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
if(failed)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch. Install torch first.")
endif()

add_library(torch::cpu INTERFACE IMPORTED)
target_include_directories(torch::cpu INTERFACE "${TORCH_DIR}/include")
target_link_libraries(torch::cpu INTERFACE "${TORCH_DIR}/lib/libtorch_cpu.so" "${TORCH_DIR}/lib/libc10.so")

# pybind11 comes with PyTorch's headers, in the version that libtorch_python was built with.
add_library(torch::python INTERFACE IMPORTED)
target_link_libraries(torch::python INTERFACE "${TORCH_DIR}/lib/libtorch_python.so")
