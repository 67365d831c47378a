#include "runtime/arguments.h"

#include <algorithm>

#include "values/error.h"

namespace torchscribe {
namespace {

using Passing = Parameter::Passing;

[[noreturn]] void refuse(const Method& method, const std::string& problem) {
  raise_error(ErrorKind::TypeError, method.name + "() " + problem);
}

[[noreturn]] void refuse_surplus(const Method& method, size_t most, size_t given) {
  size_t least = std::ranges::count_if(method.parameters, [](const Parameter& parameter) {
    return parameter.passing != Passing::KeywordOnly && !parameter.default_value;
  });
  std::string takes = (least == most ? "" : "from " + std::to_string(least) + " to ") + std::to_string(most);
  refuse(method, "takes " + takes + " positional argument" + (takes == "1" ? "" : "s") + " but " +
                     std::to_string(given) + (given == 1 ? " was" : " were") + " given");
}

void refuse_missing(const Method& method, const std::vector<std::string>& names, const std::string& kind) {
  if (names.empty()) return;
  std::string listed;
  for (size_t index = 0; index < names.size(); ++index) {
    if (index > 0) listed += names.size() > 2 ? ", " : " ";
    if (index > 0 && index + 1 == names.size()) listed += "and ";
    listed += "'" + names[index] + "'";
  }
  refuse(method, "missing " + std::to_string(names.size()) + " required " + kind + " argument" +
                     (names.size() == 1 ? ": " : "s: ") + listed);
}

}  // namespace

const Method& get_method(const Program& program, std::string_view name) {
  if (const Method* method = program.find_method(name)) return *method;
  std::string names;
  for (const Method& method : program.methods) names += (names.empty() ? "; it has '" : ", '") + method.name + "'";
  raise_error(ErrorKind::AttributeError, "the program has no method '" + std::string(name) + "'" + names);
}

std::vector<Value> bind_arguments(const Method& method, std::vector<Value> positional, Keywords keywords) {
  const std::vector<Parameter>& parameters = method.parameters;
  const size_t given = positional.size();
  const size_t most = std::ranges::find(parameters, Passing::KeywordOnly, &Parameter::passing) - parameters.begin();
  if (given > most) refuse_surplus(method, most, given);
  if (given == parameters.size() && keywords.empty()) return positional;

  std::vector<Value> values = std::move(positional);
  values.resize(parameters.size());
  std::vector<bool> named(parameters.size());
  for (auto& [name, value] : keywords) {
    size_t index = std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    if (index == parameters.size()) refuse(method, "got an unexpected keyword argument '" + name + "'");
    if (parameters[index].passing == Passing::PositionalOnly) {
      refuse(method, "got some positional-only arguments passed as keyword arguments: '" + name + "'");
    }
    if (index < given || named[index]) refuse(method, "got multiple values for argument '" + name + "'");
    values[index] = std::move(value);
    named[index] = true;
  }

  std::vector<std::string> missing_positional, missing_keywords;
  for (size_t index = given; index < parameters.size(); ++index) {
    if (named[index]) continue;
    if (parameters[index].default_value) {
      values[index] = *parameters[index].default_value;
    } else {
      (index < most ? missing_positional : missing_keywords).push_back(parameters[index].name);
    }
  }
  refuse_missing(method, missing_positional, "positional");
  refuse_missing(method, missing_keywords, "keyword-only");
  return values;
}

}  // namespace torchscribe
