// Uses the public C++ API as a program outside the tree would, and prints what it sees.
#include <ATen/ops/ones.h>
#include <torchscribe/module.h>

#include <fstream>
#include <iostream>
#include <iterator>

int main(int, char** arguments) {
  const torchscribe::Module module = torchscribe::load(arguments[1]);
  std::cout << module.forward({at::ones({2})}).toTensor().sum().item<float>() << "\n";
  std::cout << module.call("forward", {at::ones({2})}).toTensor().sum().item<float>() << "\n";

  std::ifstream file(arguments[1], std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  std::cout << torchscribe::load_bytes(bytes).forward({at::ones({2})}).toTensor().sum().item<float>() << "\n";

  try {
    module.forward({at::ones({3})});
  } catch (const torchscribe::Error& error) {
    std::cout << error.python_class() << "\n" << error.what() << "\n";
  }
  try {
    torchscribe::load_bytes(bytes.substr(0, 100));
  } catch (const torchscribe::ArchiveError& error) {
    std::cout << error.what() << "\n";
  }
}
