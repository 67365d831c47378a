#include "ops/formulas.h"

namespace torchscribe {
namespace {

// An in-place operator has the row of its name without the underscore, unless it is listed here.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"pow_.Scalar", "pow.Tensor_Scalar"},     {"pow_.Tensor", "pow.Tensor_Tensor"},
    {"floor_divide_.Tensor", "floor_divide"}, {"__iand__.Tensor", "__and__.Tensor"},
    {"__iand__.Scalar", "__and__.Scalar"},    {"__ior__.Tensor", "__or__.Tensor"},
    {"__ior__.Scalar", "__or__.Scalar"},      {"__ixor__.Tensor", "__xor__.Tensor"},
    {"__ixor__.Scalar", "__xor__.Scalar"},
};

auto rows_by_name() {
  const std::string prefix = "aten::";
  std::map<std::string, const PointwiseRow*, std::less<>> rows;
  for (ops::Rows table : {ops::arithmetic_rows(), ops::function_rows(), ops::selection_rows()}) {
    for (const PointwiseRow& row : table) {
      for (const char* suffix : {"", "_"}) {
        const std::string base = prefix + std::string(row.name) + suffix;
        if (row.overloads.size() == 0) rows[base] = &row;
        for (std::string_view overload : row.overloads) rows[base + "." + std::string(overload)] = &row;
      }
    }
  }
  for (const auto& [name, other] : kOtherNames) rows[prefix + std::string(name)] = rows.at(prefix + std::string(other));
  return rows;
}

}  // namespace

const std::map<std::string, const PointwiseRow*, std::less<>>& pointwise_rows() {
  static const auto* rows = new auto(rows_by_name());  // never freed, as threads may still run programs at exit
  return *rows;
}

}  // namespace torchscribe
