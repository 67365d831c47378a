#include "archive/admission.h"

#include <torchscribe/error.h>

#include <algorithm>
#include <span>

namespace torchscribe {
namespace {

// PyTorch registers these itself, so their presence does not mean that the caller chose to load them.
// Among them are collectives, debugging aids that read files, and kernels that trust their arguments.
constexpr std::string_view kInternalNamespaces[] = {"c10d",          "c10d_functional",
                                                    "coor",          "debug_mode_ops",
                                                    "debugprims",    "export",
                                                    "flex_lib",      "fsdp",
                                                    "inductor",      "inductor_prims",
                                                    "mempool",       "mkl",
                                                    "mkldnn",        "mkldnn_prepacked",
                                                    "onednn",        "onnx",
                                                    "onnx_symbolic", "prim",
                                                    "prims",         "profiler",
                                                    "quantization",  "rngprims",
                                                    "sparse",        "static_runtime",
                                                    "streams",       "symm_mem"};
constexpr std::string_view kInternalPrefixes[] = {"_c10d",     "_dtensor",     "_inductor",
                                                  "_native::", "_quantized::", "_test::"};

constexpr std::string_view kReachOutside[] = {"aten::from_file", "aten::save", "aten::_print"};
constexpr std::string_view kUncheckedPrefixes[] = {
    "aten::_nested_view_from_", "aten::_reshape_alias",       "aten::_sparse_coo_tensor_with_dims_and_tensors",
    "aten::_unsafe_index",      "aten::_unsafe_masked_index", "aten::set.source_Storage",
    "aten::set_.source_Storage"};

bool starts_with_any(std::string_view name, std::span<const std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// Empty if the node is admitted.
std::string objection(const Node& node) {
  const Operator& op = *node.op;
  if (op.intrinsic == Intrinsic::HostCall) {
    const bool named = !node.inputs.empty() && node.inputs[0].constant().is(Kind::Symbol);
    return "it calls " + (named ? node.inputs[0].constant().as_symbol().name : "a function") +
           ", which only Python can run";
  }
  if (op.intrinsic == Intrinsic::Fused) return "it holds " + op.name + ", which exists only in optimised code";
  return op.is_dispatched() ? objection_to(op.name) : "";
}

std::string where(const Program& program, LocationId id) {
  if (id < 0 || static_cast<size_t>(id) >= program.locations.size()) return "";
  const Location& location = program.locations[id];
  return "\n" + location.file + ":" + std::to_string(location.line) + ": " + location.text;
}

}  // namespace

std::string objection_to(const std::string& op) {
  const std::string_view name = std::string_view(op).substr(0, op.find('.'));
  if (std::ranges::count(kReachOutside, name)) return "it uses " + op + ", which reaches outside the process";
  if (starts_with_any(op, kUncheckedPrefixes) || (name.starts_with("aten::") && name.ends_with("_tensor_unsafe"))) {
    return "it uses " + op + ", which does not check its strides, indices or storage";
  }
  if (std::ranges::count(kInternalNamespaces, name.substr(0, name.find("::"))) ||
      starts_with_any(name, kInternalPrefixes)) {
    return "it uses " + op + ", from one of PyTorch's internal namespaces";
  }
  return "";
}

void check_operators(const Program& program) {
  for (const Function& function : program.functions) {
    for (const Node& node : function.nodes()) {
      const std::string reason = objection(node);
      if (!reason.empty()) throw ArchiveError(reason + where(program, node.location));
    }
  }
}

}  // namespace torchscribe
