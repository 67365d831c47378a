// The inference, autocast and profiler scopes, on PyTorch's own thread-local state.
#pragma once

#include <c10/core/InferenceMode.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "values/autocast_state.h"
#include "values/value.h"

namespace torchscribe::modes {

// Each of these returns a handle for leave(). Dropping the handle restores nothing: the program says when a scope ends.
Value enter_inference(bool enabled);
Value enter_autocast(const std::string& device_type, const Value& dtype, bool enabled, const Value& cache_enabled);
Value enter_autocast(const AutocastState& state);
Value enter_record_function(const std::string& name);
Value enter_scope(std::function<void()> restore);
// Does nothing the second time.
void leave(const Value& scope);

bool is_autocast_enabled(const std::string& device_type);
Value autocast_dtype(const std::string& device_type);
bool is_autocast_cache_enabled();

// Seeds the default generator of every device.
void manual_seed(int64_t seed);

// Waits for the work that is queued on a CUDA device.
void synchronize(c10::Device device);

// Allows the backends of scaled_dot_product_attention whose bits are set, by at::SDPBackend, and gives the old bits.
int64_t swap_attention_backends(int64_t allowed);
bool swap_forward_grad(bool enabled);

// While it lives, no mode applies, so that the tensors which are made can outlive this call and serve any other.
class PlainModes {
  const c10::InferenceMode normal_tensors_{false};
  const c10::impl::ForceDispatchKeyGuard plain_dispatch_{
      c10::impl::LocalDispatchKeySet(c10::impl::PODLocalDispatchKeySet{})};
};

// Notes what this thread does to its modes from now on, for a call that ends without running its own restores.
class Savepoint {
 public:
  Savepoint();
  Savepoint(const Savepoint&) = delete;
  ~Savepoint();

  void restore();

  struct Changes {
    std::vector<Value> open_scopes;
    std::optional<int64_t> attention_backends;  // before the first swap
    std::optional<bool> forward_grad;
  };

 private:
  Changes changes_;
  Changes* outer_;
  bool grad_enabled_;
};

}  // namespace torchscribe::modes
