# Puts the public headers and the CMake package into the Python package, which is then an installation prefix.
include(CMakePackageConfigHelpers)

file(GLOB public_headers CONFIGURE_DEPENDS csrc/include/torchscribe/*.h)
# DLPack's own header depends on nothing. The copy that PyTorch ships spares C projects from fetching it.
foreach(header IN LISTS public_headers ITEMS "${TORCH_DIR}/include/ATen/dlpack.h")
  cmake_path(GET header FILENAME name)
  configure_file("${header}" "${TORCHSCRIBE_PACKAGE_DIR}/include/torchscribe/${name}" COPYONLY)
endforeach()

string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch_minor_version "${TORCH_VERSION}")
# As with the run paths: a checkout remembers where its PyTorch is, and what gets installed holds no absolute path.
if(NOT CMAKE_BUILD_WITH_INSTALL_RPATH)
  set(remembered_torch "${TORCH_DIR}")
endif()
set(config_dir "${TORCHSCRIBE_PACKAGE_DIR}/lib/cmake/torchscribe")
configure_file(cmake/torchscribeConfig.cmake.in "${config_dir}/torchscribeConfig.cmake" @ONLY)

file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version}")
write_basic_package_version_file("${config_dir}/torchscribeConfigVersion.cmake"
    VERSION "${version}" COMPATIBILITY AnyNewerVersion)
