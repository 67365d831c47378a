#include "runtime/profiler.h"

#include <algorithm>

namespace torchscribe {
namespace {

using bytecode::Opcode;

constexpr size_t kMaxListedOperators = 6;

// PyTorch's own lines, such as the one in nn.Linear.forward, say less than the line that called them.
const Location* users_line(const Program& program, LocationId id) {
  if (id == kNoLocation) return nullptr;
  auto is_library = [](const Location& at) {
    return at.file.starts_with("torch/") || at.file.find("/torch/") != std::string::npos;
  };
  for (LocationId at = id; at != kNoLocation; at = program.locations[at].caller) {
    if (!is_library(program.locations[at])) return &program.locations[at];
  }
  return &program.locations[id];
}

}  // namespace

thread_local Profiler* Profiler::active_ = nullptr;

void Profiler::begin(const Program& program, const bytecode::Code& code, bytecode::Address address) {
  const bytecode::Instruction& instruction = code.instructions[address];
  const bytecode::Site* site = instruction.site < 0 ? nullptr : &code.sites[instruction.site];
  // Moves, releases and jumps count towards the work before them.
  if (instruction.opcode != Opcode::Loop && !(site && site->op)) return;
  pause();
  auto [entry, is_new] = rows_.try_emplace(&instruction);
  current_ = &entry->second;
  if (is_new) {
    if (const Location* at = users_line(program, code.origins[address].location))
      *current_ = {at->file, at->line, at->text};
    current_->work = !site ? "scalar loop" : site->label.empty() ? site->op->name : site->label;
  }
  ++current_->calls;
  since_ = std::chrono::steady_clock::now();
}

void Profiler::pause() {
  if (current_) current_->seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - since_).count();
  current_ = nullptr;
}

std::vector<Profiler::Row> Profiler::rows() const {
  std::vector<Row> rows;
  for (const auto& [instruction, row] : rows_) rows.push_back(row);
  return rows;
}

std::string describe_group(const Node& node) {
  if (node.native) return std::string(node.native->layer().name());
  std::vector<std::string> names;
  for (const Node& member : (node.region ? node.region->body : *node.body).blocks[0].nodes) {
    std::string name = member.op->name.substr(member.op->name.find("::") + 2);
    name = name.substr(0, name.find('.'));
    if (member.op->name_space() != "py" && !std::ranges::count(names, name)) names.push_back(name);
  }
  std::string listed;
  for (size_t index = 0; index < std::min(names.size(), kMaxListedOperators); ++index)
    listed += (index ? ", " : "") + names[index];
  return (node.region ? "region(" : "fused(") + listed + (names.size() > kMaxListedOperators ? ", ...)" : ")");
}

}  // namespace torchscribe
