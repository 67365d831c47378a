// The JSON description of all that a program has besides its IR: slots, methods and the module tree.
#pragma once

#include "archive/state.h"
#include "ir/program.h"

namespace torchscribe {

// Appends an entry for each storage. `tensors` owns their bytes.
Json write_records(const Program& program, const std::vector<Slot>& slots, TensorWriter& tensors,
                   std::vector<safetensors::Entry>& entries);

// Fills the program's slots, methods and modules.
void read_records(const Json& records, const safetensors::File& file, std::optional<c10::Device> device,
                  Program& program);

}  // namespace torchscribe
