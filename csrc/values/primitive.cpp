#include "values/primitive.h"

#include "values/internal.h"

namespace torchscribe {

std::span<const Primitive> primitives() {
  static const std::vector<Primitive> table = [] {
    using namespace values;
    std::vector<Primitive> all;
    for (Rows rows : {arithmetic_rows(), comparison_rows(), format_rows(), math_rows(), narrow_weight_rows(),
                      number_rows(), object_rows(), sequence_rows(), string_rows(), table_rows(), tensor_data_rows(),
                      tensor_indexing_rows(), tensor_property_rows(), transformed_tensor_rows()}) {
      all.insert(all.end(), rows.begin(), rows.end());
    }
    return all;
  }();
  return table;
}

namespace values {

const Value& optional_argument(Args args, size_t index) {
  static const Value none{};
  return index < args.size() ? args[index] : none;
}

std::vector<Value> arguments_from(Args args, size_t first) {
  std::vector<Value> items;
  items.reserve(args.size() - first);
  for (size_t i = first; i < args.size(); ++i) items.push_back(args[i]);
  return items;
}

}  // namespace values
}  // namespace torchscribe
