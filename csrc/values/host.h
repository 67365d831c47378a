// How a program reaches the language that embeds it.
#pragma once

#include <functional>
#include <vector>

#include "values/error.h"

namespace torchscribe {

// Its methods may be called from any thread. What they raise, the program may catch.
class Host {
 public:
  // Null in a native process. Install one once, before any program runs.
  static const Host* installed() { return installed_; }
  static void install(const Host* host) { installed_ = host; }

  // Calls a function that was left to the host. It may change the containers of the running call.
  virtual Value call(const Value& symbol, const Value& args, const Value& kwargs) const = 0;
  // Calls a function of `torchscribe._services`, on copies of the arguments.
  virtual Value serve(const char* name, std::vector<Value> arguments) const = 0;
  // Gives a tensor a hook among the host's own. The hook takes a gradient or None, and gives one of those.
  virtual void add_hook(const Value& tensor, std::function<Value(Value)> hook) const = 0;
  // For an error on its way into PyTorch's autograd engine: throws what the host's binding of that engine understands,
  // unless a program is waiting for it.
  virtual void pass_to_engine(const ProgramError& error) const = 0;

 protected:
  ~Host() = default;

 private:
  static const Host* installed_;
};

// Runs a part of a program that the autograd engine has called.
template <typename Body>
auto run_for_engine(Body&& body) try {
  return body();
} catch (const ProgramError& error) {
  if (const Host* host = Host::installed()) host->pass_to_engine(error);
  throw EngineError(error);
}

}  // namespace torchscribe
