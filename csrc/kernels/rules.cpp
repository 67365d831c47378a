// Finds the rule for a pointwise operator.
#include <string>
#include <unordered_map>

#include "kernels/formulas.h"

namespace torchscribe::kernels {
namespace {

// An in-place operator has the rule of its name without the underscore, unless it is listed here.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"pow_.Scalar", "pow.Tensor_Scalar"},     {"pow_.Tensor", "pow.Tensor_Tensor"},
    {"floor_divide_.Tensor", "floor_divide"}, {"__iand__.Tensor", "__and__.Tensor"},
    {"__iand__.Scalar", "__and__.Scalar"},    {"__ior__.Tensor", "__or__.Tensor"},
    {"__ior__.Scalar", "__or__.Scalar"},      {"__ixor__.Tensor", "__xor__.Tensor"},
    {"__ixor__.Scalar", "__xor__.Scalar"},
};

std::unordered_map<std::string, Rule> rules_by_name() {
  const std::string prefix = "aten::";
  std::unordered_map<std::string, Rule> rules;
  for (std::span<const PointwiseRule> table : {arithmetic_rules(), function_rules(), selection_rules()}) {
    for (const PointwiseRule& row : table) {
      for (const char* suffix : {"", "_"}) {
        const std::string base = prefix + std::string(row.name) + suffix;
        if (row.overloads.size() == 0) rules[base] = row.rule;
        for (std::string_view overload : row.overloads) rules[base + "." + std::string(overload)] = row.rule;
      }
    }
  }
  for (const auto& [name, other] : kOtherNames)
    rules[prefix + std::string(name)] = rules.at(prefix + std::string(other));
  return rules;
}

}  // namespace

Rule find_rule(std::string_view name) {
  static const auto rules = rules_by_name();
  const auto found = rules.find(std::string(name));
  return found == rules.end() ? nullptr : found->second;
}

}  // namespace torchscribe::kernels
