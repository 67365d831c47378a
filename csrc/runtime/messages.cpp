#include "runtime/messages.h"

#include <torchscribe/messages.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <regex>
#include <set>

#include "runtime/modes.h"
#include "system/forking.h"
#include "values/error.h"
#include "values/host.h"
#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe {
namespace messages {
namespace {

constexpr size_t kMostRemembered = 10'000;

struct Outlet {
  Mutex mutex;
  std::shared_ptr<const MessageHandler> handler;
  std::atomic<bool> has_handler = false;
  std::atomic<int> least_level = Message().level;
  std::set<std::string> shown;  // warnings, which come once for each line and text
};

Outlet& outlet() {
  static auto* instance = new Outlet;  // never freed, as threads may still run programs at exit
  return *instance;
}

const Host* python() { return outlet().has_handler ? nullptr : Host::installed(); }

void deliver(const Message& message) {
  std::unique_lock lock(outlet().mutex);
  const std::shared_ptr<const MessageHandler> handler = outlet().handler;
  lock.unlock();
  if (handler) return (*handler)(message);
  const std::string place = message.file.empty() ? "" : c10::str(message.file, ":", message.line, ": ");
  const std::string line = c10::str(place, message.source, ": ", message.text, "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

// The frame that `stacklevel` names. With none, `level` is left as the number of frames to go up from the call.
const Location* frame_at(const Caller& caller, int64_t& level) {
  for (LocationId id = caller.location; id != kNoLocation; id = caller.program.locations[id].caller) {
    const Location& frame = caller.program.locations[id];
    if (!frame.file.ends_with("logging/__init__.py") && --level <= 0) return &frame;
  }
  return nullptr;
}

// (file, line, function), or the number of Python's frames to go up.
Value describe(const Location* frame, int64_t level) {
  return frame ? Value::tuple({frame->file, frame->line, frame->function}) : Value(level);
}

Message located(Message message, const Location* frame) {
  if (frame) message.file = frame->file, message.line = frame->line;
  return message;
}

struct Filter {
  std::string action;
  std::regex text;
  ClassRef category;
  std::regex module;
  int64_t line;
  std::string key;  // equal filters replace each other

  bool matches(const Message& warning, const Class& cls) const {
    std::string name = warning.file.substr(0, warning.file.rfind(".py"));
    std::ranges::replace(name, '/', '.');
    constexpr auto kAtStart = std::regex_constants::match_continuous;
    return cls.derives_from(category->full_name()) && (line == 0 || line == warning.line) &&
           std::regex_search(warning.text, text, kAtStart) && std::regex_search(name, module, kAtStart);
  }
};

thread_local std::vector<Filter> filters;

bool is_new(const Message& warning) {
  const std::lock_guard lock(outlet().mutex);
  if (outlet().shown.size() == kMostRemembered) outlet().shown.clear();
  return outlet().shown.insert(c10::str(warning.file, warning.line, warning.source, warning.text)).second;
}

ClassRef warning_class(const std::string& name) {
  return std::make_shared<Class>(Class{
      "builtins",
      name,
      {"builtins." + name, "builtins.Warning", "builtins.Exception", "builtins.BaseException", "builtins.object"}});
}

std::string log_text(const Value& message, const Value& arguments) try {
  return truth(arguments) ? values::percent_format(str(message), arguments) : str(message);
} catch (const ProgramError&) {
  return str(message) + " " + repr(arguments);  // logging never fails its caller
}

constinit thread_local OperatorWarnings* innermost_warnings = nullptr;

}  // namespace

void warn(const Caller& caller, const Value& message, const Value& category, int64_t stack_level) {
  const Location* frame = frame_at(caller, stack_level);
  if (const Host* host = python()) return void(host->serve("warn", {message, category, describe(frame, stack_level)}));
  const ClassRef& cls = category.as_class();
  const Message warning = located({.is_warning = true, .source = cls->qualname, .text = str(message)}, frame);
  const auto filter = std::ranges::find_if(filters, [&](const Filter& one) { return one.matches(warning, *cls); });
  const bool is_for_developers =
      cls->derives_from("builtins.DeprecationWarning") || cls->derives_from("builtins.PendingDeprecationWarning");
  const std::string action = filter != filters.end() ? filter->action : is_for_developers ? "ignore" : "default";
  if (action == "error") throw ProgramError(is_exception(message) ? message : make_exception(cls, {message}));
  if (action == "always" || action == "all" || (action != "ignore" && is_new(warning))) deliver(warning);
}

void report_ignored(const std::string& error) {
  deliver({.is_warning = true,
           .source = "RuntimeWarning",
           .text = "an error in closing a generator was ignored:\n" + error});
}

void filter_warnings(Args in) {
  if (const Host* host = python())
    return void(host->serve("filter_warnings", {in[0], in[1], in[2], in[3], in[4], in[5]}));
  const Filter filter{in[0].as_str(),   std::regex(in[1].as_str(), std::regex::icase),
                      in[2].as_class(), std::regex(in[3].as_str()),
                      in[4].as_int(),   repr(Value::tuple({in[0], in[1], in[2], in[3], in[4]}))};
  std::erase_if(filters, [&](const Filter& old) { return old.key == filter.key; });
  filters.insert(truth(in[5]) ? filters.end() : filters.begin(), filter);
}

Value enter_warning_scope() {
  const Host* host = python();
  if (!host) return modes::enter_scope([before = filters] { filters = before; });
  return modes::enter_scope([host, scope = host->serve("enter_warning_scope", {})] { host->serve("call", {scope}); });
}

bool is_logged(Args in) {
  const Host* host = python();
  return host ? host->serve("is_logged", {in[0], in[1], in[2]}).as_bool() : in[2].as_int() >= outlet().least_level;
}

void log(const Caller& caller, Args in) {
  const Value &name = in[1], &level = in[2], &message = in[3], &arguments = in[4], &error = in[5];
  int64_t stack_level = in[7].as_int();
  const Location* frame = frame_at(caller, stack_level);
  if (const Host* host = python()) {
    return void(
        host->serve("log", {in[0], name, level, message, arguments, error, in[6], describe(frame, stack_level)}));
  }
  const std::string text =
      log_text(message, arguments) + (is_exception(error) ? c10::str("\n", ProgramError(error).what()) : "");
  deliver(located({.level = static_cast<int>(level.as_int()), .source = name.as_str(), .text = text}, frame));
}

OperatorWarnings::OperatorWarnings() : outer_(std::exchange(innermost_warnings, this)) {}

OperatorWarnings::~OperatorWarnings() { innermost_warnings = outer_; }

OperatorWarnings& OperatorWarnings::innermost() { return *innermost_warnings; }

void OperatorWarnings::pass_on(const Caller& caller) {
  for (const c10::Warning& warning : std::exchange(held_, {})) {
    static const ClassRef plain = warning_class("UserWarning"), deprecation = warning_class("DeprecationWarning");
    const bool is_deprecation = std::holds_alternative<c10::DeprecationWarning>(warning.type());
    warn(caller, unicode::replace_invalid(warning.msg()), is_deprecation ? deprecation : plain, 1);
  }
}

}  // namespace messages

void set_message_handler(MessageHandler handler, int least_level) {
  messages::Outlet& outlet = messages::outlet();
  const std::lock_guard lock(outlet.mutex);
  outlet.has_handler = static_cast<bool>(handler);
  outlet.handler = handler ? std::make_shared<const MessageHandler>(std::move(handler)) : nullptr;
  outlet.least_level = least_level;
}

}  // namespace torchscribe
