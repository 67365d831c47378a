#include "runtime/intrinsics.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cstdio>

#include "runtime/autograd.h"
#include "runtime/executable.h"
#include "runtime/generators.h"
#include "runtime/interpreter.h"
#include "runtime/modes.h"
#include "values/error.h"

namespace torchscribe {
namespace {

Host& host() {
  static auto* host = new Host;  // never freed: its functions may belong to an interpreter that has shut down
  return *host;
}

void print(const std::string& text) {
  if (host().print) return host().print(text);
  std::fwrite(text.data(), 1, text.size(), stdout);
}

Value call_host(const Value& symbol, const Value& args, const Value& kwargs) {
  if (!host().call) raise_error(ErrorKind::RuntimeError, symbol.as_symbol().name + " can run only in Python");
  return host().call(symbol, args, kwargs);
}

Value make_closure(Args arguments, CodeCache& cache) {
  std::vector<Value> captures;
  for (size_t index = 1; index < arguments.size(); ++index) captures.push_back(arguments[index]);
  return Value::opaque<Closure>(cache.shared_from_this(), cache.index_of(arguments[0].as_str()), std::move(captures));
}

}  // namespace

void set_host(Host installed) { host() = std::move(installed); }

Value run_intrinsic(Intrinsic intrinsic, Args in, CodeCache& cache) {
  switch (intrinsic) {
    case Intrinsic::StateGet: return cache.state().get(in[0].as_int());
    case Intrinsic::StateSet: cache.state().set(in[0].as_int(), in[1]); break;
    case Intrinsic::Print: print(in[0].as_str()); break;
    case Intrinsic::HostCall: return call_host(in[0], in[1], in[2]);
    case Intrinsic::Closure: return make_closure(in, cache);
    case Intrinsic::ManualSeed: modes::manual_seed(in[0].as_int()); break;
    case Intrinsic::DefaultGenerator: return generators::of_device(in[0].as_device());
    case Intrinsic::MakeGenerator: return generators::make(in[0].as_device());
    case Intrinsic::GeneratorState: return generators::state(in[0]);
    case Intrinsic::SetGeneratorState: generators::set_state(in[0], in[1].as_tensor()); break;
    case Intrinsic::SeedGenerator: generators::seed(in[0], in[1].as_int()); break;

    case Intrinsic::IsPlainBackward: return autograd::is_plain_backward();
    case Intrinsic::SwapAttentionBackends: return modes::swap_attention_backends(in[0].as_int());
    case Intrinsic::IsGradEnabled: return c10::GradMode::is_enabled();
    case Intrinsic::SetGradEnabled: c10::GradMode::set_enabled(in[0].as_bool()); break;
    case Intrinsic::IsInferenceEnabled: return c10::InferenceMode::is_enabled();
    case Intrinsic::EnterInference: return modes::enter_inference(in[0].as_bool());
    case Intrinsic::IsAutocastEnabled: return modes::is_autocast_enabled(in[0].as_str());
    case Intrinsic::AutocastDtype: return modes::autocast_dtype(in[0].as_str());
    case Intrinsic::IsAutocastCacheEnabled: return modes::is_autocast_cache_enabled();
    case Intrinsic::EnterAutocast: return modes::enter_autocast(in[0].as_str(), in[1], in[2].as_bool(), in[3]);
    case Intrinsic::EnterRecordFunction: return modes::enter_record_function(in[0].as_str());
    case Intrinsic::ExitInference:
    case Intrinsic::ExitAutocast:
    case Intrinsic::ExitRecordFunction: modes::leave(in[0]); break;

    case Intrinsic::Grad: return autograd::grad(in);
    case Intrinsic::Backward: autograd::backward(in); break;
    case Intrinsic::RegisterHook: autograd::register_hook(in); break;
    case Intrinsic::Attach: return autograd::attach(in);
    case Intrinsic::Checkpoint: return autograd::checkpoint(in);

    case Intrinsic::None:
    case Intrinsic::Fused:
    case Intrinsic::Constant:
    case Intrinsic::Caught:
    case Intrinsic::Call: throw std::logic_error("this operator has an opcode of its own");
  }
  return Value();
}

}  // namespace torchscribe
