// Sizes, their arithmetic, and the tuples and lists that hold sizes or tensors.
#include "autodiff/steps.h"

namespace torchscribe::autodiff {
namespace {

Argument size(const Operator&, const Arguments& in) { return in[0].tensor().size(in[1].integer()); }
Argument shape(const Operator&, const Arguments& in) { return in[0].tensor()->shape; }
Argument pack(const Operator&, const Arguments& in) { return in; }
Argument unpack(const Operator&, const Arguments& in) { return in[0].list(); }

Argument item(const Operator&, const Arguments& in) {
  return in[0].list()[wrap_dim(in[1].integer(), std::ssize(in[0].list()))];
}

Argument slice(const Operator&, const Arguments& in) {
  Argument result = in;
  result.kind = Argument::Kind::Slice;
  return result;
}

template <Size (*kOperation)(Size, Size)>
Argument arithmetic(const Operator&, const Arguments& in) {
  return kOperation(in[0].size(), in[1].size());
}

bool takes_integers(const Function& function, const Node& node) {
  return std::ranges::all_of(node.inputs, [&](const Operand& input) { return function.type_of(input).is(Kind::Int); });
}

bool has_fixed_position(const Function&, const Node& node) {
  return node.inputs.size() == 2 && node.inputs[1].constant().is_int();
}

const Rule kRules[] = {
    {"tensor::size", Part::Helper, size, has_fixed_position},
    {"tensor::shape", Part::Helper, shape},
    {"py::make_tuple", Part::Helper, pack},
    {"py::make_list", Part::Helper, pack},
    {"py::unpack", Part::Helper, unpack},
    {"py::list", Part::Helper, unpack},
    {"py::tuple", Part::Helper, unpack},
    {"py::getitem", Part::Helper, item, has_fixed_position},
    {"py::slice", Part::Helper, slice},
    {"py::add", Part::Helper, arithmetic<(operator+)>, takes_integers},
    {"py::sub", Part::Helper, arithmetic<(operator-)>, takes_integers},
    {"py::mul", Part::Helper, arithmetic<(operator*)>, takes_integers},
    {"py::floordiv", Part::Helper, arithmetic<(operator/)>, takes_integers},
};

}  // namespace

std::span<const Rule> helper_rules() { return kRules; }

}  // namespace torchscribe::autodiff
