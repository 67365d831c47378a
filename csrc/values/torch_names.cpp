// How Python spells dtypes, layouts, memory formats and devices.
#include <c10/core/Device.h>
#include <c10/core/Layout.h>
#include <c10/core/MemoryFormat.h>
#include <c10/core/ScalarType.h>

#include "values/internal.h"

namespace torchscribe {
namespace {

struct NamedConstant {
  std::string name;
  Value value;
};

const std::vector<NamedConstant>& named_constants() {
  static const std::vector<NamedConstant> constants = [] {
    std::vector<NamedConstant> all = {
        {"strided", c10::Layout::Strided},
        {"sparse_coo", c10::Layout::Sparse},
        {"sparse_csr", c10::Layout::SparseCsr},
        {"sparse_csc", c10::Layout::SparseCsc},
        {"sparse_bsr", c10::Layout::SparseBsr},
        {"sparse_bsc", c10::Layout::SparseBsc},
        {"_mkldnn", c10::Layout::Mkldnn},
        {"jagged", c10::Layout::Jagged},
        {"contiguous_format", c10::MemoryFormat::Contiguous},
        {"preserve_format", c10::MemoryFormat::Preserve},
        {"channels_last", c10::MemoryFormat::ChannelsLast},
        {"channels_last_3d", c10::MemoryFormat::ChannelsLast3d},
    };
    for (int number = 0; number < static_cast<int>(c10::ScalarType::Undefined); ++number) {
      auto dtype = static_cast<c10::ScalarType>(number);
      all.push_back({std::string(c10::getDtypeNames(dtype).first), dtype});
    }
    return all;
  }();
  return constants;
}

}  // namespace

std::string_view torch_name(const Value& value) {
  for (const NamedConstant& constant : named_constants()) {
    if (identical(constant.value, value)) return constant.name;
  }
  values::fail(ErrorKind::ValueError, "unknown ", kind_name(value.kind()), " number ", value.bits());
}

std::optional<Value> parse_torch_constant(std::string_view name) {
  for (const NamedConstant& constant : named_constants()) {
    if (constant.name == name) return constant.value;
  }
  return std::nullopt;
}

Value parse_device(const std::string& name) {
  try {
    return c10::Device(name);
  } catch (const c10::Error&) {
    throw current_error();
  }
}

}  // namespace torchscribe
