cmake_minimum_required(VERSION 3.18)
project(torchscribe_c_example LANGUAGES C)

find_package(torchscribe REQUIRED)

add_executable(predict predict.c)
target_link_libraries(predict PRIVATE torchscribe::torchscribe)
