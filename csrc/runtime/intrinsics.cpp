#include "runtime/intrinsics.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <chrono>
#include <cstdio>

#include "runtime/autograd.h"
#include "runtime/generators.h"
#include "runtime/interpreter.h"
#include "runtime/locks.h"
#include "runtime/messages.h"
#include "runtime/modes.h"
#include "runtime/settings.h"
#include "runtime/suspension.h"
#include "runtime/transforms.h"
#include "values/error.h"
#include "values/host.h"
#include "values/internal.h"

namespace torchscribe {
namespace {

void print(const Value& text) {
  if (const Host* host = Host::installed()) return void(host->serve("write", {text}));
  std::fwrite(text.as_str().data(), 1, text.as_str().size(), stdout);
  std::fflush(stdout);
}

Value call_host(const Value& symbol, const Value& args, const Value& kwargs) {
  if (!Host::installed())
    raise_past_limit(ErrorKind::RuntimeError, symbol.as_symbol().name + " can run only in Python");
  return Host::installed()->call(symbol, args, kwargs);
}

// A saved program has left the thread-local object behind, and keeps what that held when it was compiled.
Value thread_value(const Value& reader, const Value& compiled) {
  return reader.as_symbol().host ? Host::installed()->serve("read_thread_value", {reader}) : compiled;
}

// Only Python can tell an `nn.Buffer` or a `Parameter` from another tensor.
Value as_buffer(const at::Tensor& tensor, bool is_persistent) {
  if (const Host* host = Host::installed()) host->serve("mark_buffer", {tensor, is_persistent});
  return tensor;
}

Value would_register(const Value& tensor, const Value& is_persistent) {
  return Host::installed() ? Host::installed()->serve("would_register", {tensor, is_persistent}) : Value(false);
}

// In nanoseconds, from the same origins as Python's `time` and `monotonic`.
int64_t read_clock(bool is_steady) {
  using namespace std::chrono;
  return nanoseconds(is_steady ? steady_clock::now().time_since_epoch() : system_clock::now().time_since_epoch())
      .count();
}

Value make_closure(Args in, CodeCache& cache) {
  return Value::opaque<Closure>(cache.shared_from_this(), cache.index_of(in[0].as_str()),
                                values::arguments_from(in, 1));
}

}  // namespace

Value make_table(const Value& keys, const Value& values) {
  const std::vector<Value>& items = values.as_tuple().items;
  if (items.size() != keys.as_tuple().items.size()) raise_error(ErrorKind::ValueError, "each key needs one value");
  Value table = Value::dict();
  for (size_t index = 0; index < items.size(); ++index) table.as_dict().set(keys.as_tuple().items[index], items[index]);
  return table;
}

Value run_intrinsic(Intrinsic intrinsic, Args in, CodeCache& cache, LocationId location) {
  const messages::Caller caller{cache.program(), location};
  switch (intrinsic) {
    case Intrinsic::StateGet: return cache.state().get(in[0].as_int());
    case Intrinsic::StateSet: cache.state().set(in[0].as_int(), in[1]); break;
    case Intrinsic::Print: print(in[0]); break;
    case Intrinsic::Table: return make_table(in[0], in[1]);
    case Intrinsic::ThreadValue: return thread_value(in[0], in[1]);
    case Intrinsic::AsBuffer: return as_buffer(in[0].as_tensor(), in[1].as_bool());
    case Intrinsic::WouldRegister: return would_register(in[0], in[1]);
    case Intrinsic::Warn: messages::warn(caller, in[0], in[1], in[2].as_int()); break;
    case Intrinsic::FilterWarnings: messages::filter_warnings(in); break;
    case Intrinsic::EnterWarningScope: return messages::enter_warning_scope();
    case Intrinsic::IsLogged: return messages::is_logged(in);
    case Intrinsic::Log: messages::log(caller, in); break;
    case Intrinsic::AcquireLock: return locks::acquire(cache.state(), in[0], in[1].as_bool(), in[2].as_float());
    case Intrinsic::ReleaseLock: locks::release(cache.state(), in[0]); break;
    case Intrinsic::Setting: return settings::read(in[0].as_str(), in[1]);
    case Intrinsic::EnterDevice: return settings::enter_default_device(in[0]);
    case Intrinsic::Synchronize: modes::synchronize(in[0].as_device()); break;
    case Intrinsic::Clock: return read_clock(in[0].as_bool());
    case Intrinsic::EnterTransform: return transforms::enter(in[0].as_str(), in[1], in[2]);
    case Intrinsic::TransformLevel: return transforms::level();
    case Intrinsic::SwapForwardGrad: return modes::swap_forward_grad(in[0].as_bool());
    case Intrinsic::HostCall: return call_host(in[0], in[1], in[2]);
    case Intrinsic::Closure: return make_closure(in, cache);
    case Intrinsic::Suspend: return Value::opaque<Suspension>(in[0].as_str(), in[1], values::arguments_from(in, 2));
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
    case Intrinsic::ExitWarningScope:
    case Intrinsic::ExitTransform:
    case Intrinsic::ExitDevice:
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
    case Intrinsic::Poll:
    case Intrinsic::Call: throw std::logic_error("this operator has an opcode of its own");
  }
  return Value();
}

}  // namespace torchscribe
