cmake_minimum_required(VERSION 3.18)
project(torchscribe_cpp_examples LANGUAGES CXX)

find_package(torchscribe REQUIRED)
find_package(Threads REQUIRED)

add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE torchscribe::torchscribe Threads::Threads)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE torchscribe::torchscribe)
