// The C API, as a thin layer over the C++ one.
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <torchscribe/c_api.h>
#include <torchscribe/module.h>

#include "api/dlpack_tensors.h"
#include "values/error.h"

struct torchscribe_module {
  torchscribe::Module module;
};
struct torchscribe_value {
  c10::IValue value;
};
struct torchscribe_stream {
  torchscribe::Stream stream;
  bool grad_enabled;  // as the generator has left it
};
struct torchscribe_stop {
  std::stop_source source;
};

namespace torchscribe {
namespace {

using c10::IValue;

thread_local std::string last_error, last_error_class;

torchscribe_status fail(torchscribe_status status, const std::string& message, const std::string& python_class = "") {
  last_error = message;
  last_error_class = python_class;
  return status;
}

template <typename Body>
torchscribe_status guarded(Body&& body) noexcept try {
  try {
    body();
    return TORCHSCRIBE_OK;
  } catch (const Cancelled& error) {
    return fail(TORCHSCRIBE_CANCELLED, error.what());
  } catch (const Error& error) {
    return fail(TORCHSCRIBE_PROGRAM_ERROR, error.what(), error.python_class());
  } catch (const ArchiveError& error) {
    return fail(TORCHSCRIBE_ARCHIVE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return fail(TORCHSCRIBE_INVALID_ARGUMENT, current_error().message());
  }
} catch (const std::bad_alloc&) {
  return fail(TORCHSCRIBE_OUT_OF_MEMORY, "out of memory");  // short enough to need none
}

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(c10::str(parts...));
}

template <typename Pointee>
Pointee* not_null(Pointee* pointer, const char* name) {
  if (!pointer) refuse("`", name, "` is null");
  return pointer;
}
#define NOT_NULL(argument) not_null(argument, #argument)

// Stores what `make` gives. It is not run if there is nowhere to put its result.
template <typename Result, typename Make>
torchscribe_status give(Result* output, Make&& make) noexcept {
  return guarded([&] {
    if (!output) refuse("the pointer for the result is null");
    *output = make();
  });
}

torchscribe_value* new_handle(const IValue& value) {
  return new torchscribe_value{value.isDevice() ? IValue(value.toDevice().str()) : value};
}

template <typename Make>
torchscribe_status give_value(torchscribe_value** output, Make&& make) noexcept {
  return give(output, [&] { return new_handle(make()); });
}

// In the order of the constants in c_api.h.
constexpr std::pair<bool (IValue::*)() const, const char*> kKinds[] = {
    {&IValue::isNone, "None"},      {&IValue::isBool, "a bool"},     {&IValue::isInt, "an int"},
    {&IValue::isDouble, "a float"}, {&IValue::isString, "a string"}, {&IValue::isTensor, "a tensor"},
    {&IValue::isTuple, "a tuple"},  {&IValue::isList, "a list"},     {&IValue::isGenericDict, "a dict"}};
static_assert(std::size(kKinds) == TORCHSCRIBE_OTHER);

int32_t kind_of(const IValue& value) {
  return std::ranges::find_if(kKinds, [&](const auto& kind) { return (value.*kind.first)(); }) - kKinds;
}

const IValue& expect(const torchscribe_value* value, int32_t wanted, int32_t or_else = -1) {
  const int32_t kind = kind_of(NOT_NULL(value)->value);
  if (kind == wanted || kind == or_else) return value->value;
  refuse("the value is ", kind == TORCHSCRIBE_OTHER ? "of another kind" : kKinds[kind].second, ", not ",
         kKinds[wanted].second);
}

c10::ArrayRef<IValue> items_of(const torchscribe_value* sequence) {
  const IValue& value = expect(sequence, TORCHSCRIBE_LIST, TORCHSCRIBE_TUPLE);
  return value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
}

std::vector<IValue> unwrap(torchscribe_value* const* handles, size_t count, const char* name) {
  std::vector<IValue> values;
  for (size_t index = 0; index < count; ++index) {
    if (!not_null(handles, name)[index]) refuse("`", name, "[", index, "]` is null");
    values.push_back(handles[index]->value);
  }
  return values;
}

std::pair<std::vector<IValue>, Kwargs> sort_out(torchscribe_value* const* arguments, const char* const* names,
                                                size_t count) {
  std::vector<IValue> values = unwrap(arguments, count, "arguments"), positional;
  Kwargs keywords;
  for (size_t index = 0; index < count; ++index) {
    if (!names || !names[index]) {
      positional.push_back(std::move(values[index]));
    } else if (!keywords.emplace(names[index], std::move(values[index])).second) {
      refuse("two arguments are named '", names[index], "'");
    }
  }
  return {std::move(positional), std::move(keywords)};
}

std::stop_token token_of(const torchscribe_stop* stop) { return stop ? stop->source.get_token() : std::stop_token(); }

IValue list_of(const std::vector<IValue>& items) {
  c10::impl::GenericList list(c10::AnyType::get());
  for (const IValue& item : items) list.push_back(item);
  return list;
}

c10::impl::GenericDict empty_dict() { return c10::impl::GenericDict(c10::AnyType::get(), c10::AnyType::get()); }

std::string_view view_of(const void* bytes, size_t size) {
  return size ? std::string_view(static_cast<const char*>(NOT_NULL(bytes)), size) : "";
}

std::optional<c10::Device> device_named(const char* name) {
  return name ? std::optional(c10::Device(name)) : std::nullopt;
}

bool has_flag(uint32_t flags, uint32_t the_only_one) {
  if (flags & ~the_only_one) refuse("this version of torchscribe does not know the flags ", flags);
  return flags != 0;
}

}  // namespace
}  // namespace torchscribe

using namespace torchscribe;

uint32_t torchscribe_abi_version() { return TORCHSCRIBE_ABI_VERSION; }

const char* torchscribe_last_error() { return last_error.c_str(); }

const char* torchscribe_last_error_class() { return last_error_class.c_str(); }

torchscribe_status torchscribe_new_none(torchscribe_value** value) {
  return give_value(value, [] { return IValue(); });
}

torchscribe_status torchscribe_new_bool(int32_t truth, torchscribe_value** value) {
  return give_value(value, [&] { return truth != 0; });
}

torchscribe_status torchscribe_new_int(int64_t number, torchscribe_value** value) {
  return give_value(value, [&] { return number; });
}

torchscribe_status torchscribe_new_float(double number, torchscribe_value** value) {
  return give_value(value, [&] { return number; });
}

torchscribe_status torchscribe_new_string(const char* text, size_t size, torchscribe_value** value) {
  return give_value(value, [&] { return Value(view_of(text, size)).as_str(); });  // a Value checks that it is UTF-8
}

torchscribe_status torchscribe_new_tensor(DLManagedTensorVersioned* tensor, torchscribe_value** value) {
  at::Tensor taken;
  const torchscribe_status status = guarded([&] { taken = from_dlpack(tensor); });
  return status == TORCHSCRIBE_OK ? give_value(value, [&] { return taken; }) : status;
}

torchscribe_status torchscribe_new_tuple(torchscribe_value* const* items, size_t count, torchscribe_value** value) {
  return give_value(value, [&] { return c10::ivalue::Tuple::create(unwrap(items, count, "items")); });
}

torchscribe_status torchscribe_new_list(torchscribe_value* const* items, size_t count, torchscribe_value** value) {
  return give_value(value, [&] { return list_of(unwrap(items, count, "items")); });
}

torchscribe_status torchscribe_new_dict(torchscribe_value* const* keys, torchscribe_value* const* items, size_t count,
                                        torchscribe_value** value) {
  return give_value(value, [&] {
    const std::vector<IValue> key_values = unwrap(keys, count, "keys"), item_values = unwrap(items, count, "items");
    c10::impl::GenericDict dict = empty_dict();
    for (size_t index = 0; index < count; ++index) dict.insert_or_assign(key_values[index], item_values[index]);
    return dict;
  });
}

void torchscribe_free_value(torchscribe_value* value) { delete value; }

torchscribe_status torchscribe_kind(const torchscribe_value* value, int32_t* kind) {
  return give(kind, [&] { return kind_of(NOT_NULL(value)->value); });
}

torchscribe_status torchscribe_to_bool(const torchscribe_value* value, int32_t* truth) {
  return give(truth, [&] { return expect(value, TORCHSCRIBE_BOOL).toBool(); });
}

torchscribe_status torchscribe_to_int(const torchscribe_value* value, int64_t* number) {
  return give(number, [&] { return expect(value, TORCHSCRIBE_INT).toInt(); });
}

torchscribe_status torchscribe_to_float(const torchscribe_value* value, double* number) {
  return give(number, [&] { return expect(value, TORCHSCRIBE_FLOAT, TORCHSCRIBE_INT).toScalar().toDouble(); });
}

torchscribe_status torchscribe_to_string(const torchscribe_value* value, const char** text, size_t* size) {
  return give(text, [&] {
    const std::string& string = expect(value, TORCHSCRIBE_STRING).toStringRef();
    if (size) *size = string.size();
    return string.c_str();
  });
}

torchscribe_status torchscribe_to_tensor(const torchscribe_value* value, uint32_t flags,
                                         DLManagedTensorVersioned** tensor) {
  return give(tensor, [&] {
    const at::Tensor& source = expect(value, TORCHSCRIBE_TENSOR).toTensor();
    const bool plain = has_flag(flags, TORCHSCRIBE_ROW_MAJOR_ON_CPU);
    return to_dlpack(plain ? source.detach().to_dense().cpu().contiguous() : source);
  });
}

torchscribe_status torchscribe_length(const torchscribe_value* sequence, size_t* length) {
  return give(length, [&] { return items_of(sequence).size(); });
}

torchscribe_status torchscribe_item(const torchscribe_value* sequence, size_t index, torchscribe_value** item) {
  return give_value(item, [&] {
    const c10::ArrayRef<IValue> items = items_of(sequence);
    if (index >= items.size()) refuse("there is no item ", index, " among ", items.size());
    return items[index];
  });
}

torchscribe_status torchscribe_lookup(const torchscribe_value* dict, const char* key, torchscribe_value** item) {
  return give_value(item, [&] {
    const c10::impl::GenericDict entries = expect(dict, TORCHSCRIBE_DICT).toGenericDict();
    const auto found = entries.find(NOT_NULL(key));
    if (found == entries.end()) refuse("the dict has no key '", key, "'");
    return found->value();
  });
}

torchscribe_status torchscribe_entries(const torchscribe_value* dict, torchscribe_value** entries) {
  return give_value(entries, [&] {
    std::vector<IValue> pairs;
    for (const auto& entry : expect(dict, TORCHSCRIBE_DICT).toGenericDict()) {
      pairs.emplace_back(c10::ivalue::Tuple::create(entry.key(), entry.value()));
    }
    return list_of(pairs);
  });
}

torchscribe_status torchscribe_load(const char* path, const char* device, torchscribe_module** module) {
  return give(module, [&] { return new torchscribe_module{load(NOT_NULL(path), device_named(device))}; });
}

torchscribe_status torchscribe_load_mapped(const char* path, const char* device, torchscribe_module** module) {
  return give(module, [&] { return new torchscribe_module{load_mapped(NOT_NULL(path), device_named(device))}; });
}

torchscribe_status torchscribe_load_bytes(const void* bytes, size_t size, const char* device,
                                          torchscribe_module** module) {
  return give(module, [&] { return new torchscribe_module{load_bytes(view_of(bytes, size), device_named(device))}; });
}

void torchscribe_free_module(torchscribe_module* module) { delete module; }

torchscribe_status torchscribe_methods(const torchscribe_module* module, torchscribe_value** methods) {
  return give_value(methods, [&] {
    c10::impl::GenericDict dict = empty_dict();
    for (const MethodInfo& method : NOT_NULL(module)->module.methods()) {
      std::vector<IValue> names;
      for (const MethodInfo::Parameter& parameter : method.parameters) names.emplace_back(parameter.name);
      dict.insert(method.name, list_of(names));
    }
    return dict;
  });
}

torchscribe_status torchscribe_call(const torchscribe_module* module, const char* method,
                                    torchscribe_value* const* arguments, const char* const* names, size_t count,
                                    uint32_t flags, const torchscribe_stop* stop, torchscribe_value** result) {
  return give_value(result, [&] {
    const auto [positional, keywords] = sort_out(arguments, names, count);
    const c10::AutoGradMode grad_mode(has_flag(flags, TORCHSCRIBE_ENABLE_GRAD));
    return NOT_NULL(module)->module.call(NOT_NULL(method), positional, keywords, token_of(stop));
  });
}

torchscribe_status torchscribe_open_stream(const torchscribe_module* module, const char* method,
                                           torchscribe_value* const* arguments, const char* const* names, size_t count,
                                           uint32_t flags, const torchscribe_stop* stop, torchscribe_stream** stream) {
  return give(stream, [&] {
    const auto [positional, keywords] = sort_out(arguments, names, count);
    const c10::AutoGradMode grad_mode(has_flag(flags, TORCHSCRIBE_ENABLE_GRAD));
    return new torchscribe_stream{
        NOT_NULL(module)->module.stream(NOT_NULL(method), positional, keywords, token_of(stop)),
        c10::GradMode::is_enabled()};
  });
}

torchscribe_status torchscribe_next(torchscribe_stream* stream, torchscribe_value** item) {
  return give(item, [&] {
    const c10::AutoGradMode grad_mode(NOT_NULL(stream)->grad_enabled);
    const std::optional<IValue> next = stream->stream.next();
    stream->grad_enabled = c10::GradMode::is_enabled();
    return next ? new_handle(*next) : nullptr;
  });
}

void torchscribe_free_stream(torchscribe_stream* stream) {
  const c10::AutoGradMode grad_mode(stream && stream->grad_enabled);
  delete stream;
}

torchscribe_status torchscribe_get(const torchscribe_module* module, const char* name, torchscribe_value** value) {
  return give_value(value, [&] { return NOT_NULL(module)->module.get(NOT_NULL(name)); });
}

torchscribe_status torchscribe_set(const torchscribe_module* module, const char* name, const torchscribe_value* value) {
  return guarded([&] { NOT_NULL(module)->module.set(NOT_NULL(name), NOT_NULL(value)->value); });
}

torchscribe_status torchscribe_train(const torchscribe_module* module, int32_t on) {
  return guarded([&] { NOT_NULL(module)->module.train(on != 0); });
}

torchscribe_status torchscribe_extra_file(const torchscribe_module* module, const char* name, const void** bytes,
                                          size_t* size) {
  return give(bytes, [&] {
    const auto& files = NOT_NULL(module)->module.extra_files();
    const auto found = files.find(NOT_NULL(name));
    if (found == files.end()) refuse("the program has no extra file '", name, "'");
    *NOT_NULL(size) = found->second.size();
    return found->second.data();
  });
}

torchscribe_status torchscribe_set_num_threads(int32_t count) {
  return guarded([&] { at::set_num_threads(count); });
}

torchscribe_status torchscribe_set_message_handler(torchscribe_message_handler handler, void* context,
                                                   int32_t least_level) {
  const auto forward = [=](const Message& one) { handler(context, one.level, one.source.c_str(), one.text.c_str()); };
  return guarded([&] { set_message_handler(handler ? MessageHandler(forward) : nullptr, least_level); });
}

torchscribe_status torchscribe_new_stop(torchscribe_stop** stop) {
  return give(stop, [] { return new torchscribe_stop; });
}

torchscribe_status torchscribe_request_stop(torchscribe_stop* stop) {
  return guarded([&] { NOT_NULL(stop)->source.request_stop(); });
}

void torchscribe_free_stop(torchscribe_stop* stop) { delete stop; }
