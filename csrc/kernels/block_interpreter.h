// Runs a kernel with no compiler: block by block, one precompiled routine for each operation.
#pragma once

#include <vector>

#include "kernels/block_program.h"

namespace torchscribe::kernels {

class BlockInterpreter {
 public:
  explicit BlockInterpreter(Kernel kernel);

  // As a CpuEntry, but one thread has to do all of a scatter.
  int operator()(char* const* data, const int64_t* strides, const Number* numbers, int64_t rows, int64_t columns) const;

 private:
  class Run;

  Kernel kernel_;
  const routines::Table& table_;
  std::vector<BlockProgram> programs_;  // one, or for Sweep::Pieces one for each pass
  std::vector<int64_t> element_sizes_;
};

}  // namespace torchscribe::kernels
