// The passes, in the order in which they run.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>

#include "ir/program.h"
#include "system/forking.h"

namespace torchscribe {

struct Signature;

// What the passes derive from constants, such as packed weights. All specialisations of a program share one copy.
class DerivedObjects {
 public:
  // `make` returns a std::shared_ptr to a T. The key starts with a name that only makers of T use.
  template <typename T, typename Make>
  std::shared_ptr<const T> get(const std::string& key, Make&& make) {
    std::lock_guard lock(mutex_);
    std::shared_ptr<const void>& object = objects_[key];
    if (!object) object = make();
    return std::static_pointer_cast<const T>(object);
  }

 private:
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<const void>> objects_;
};

struct Setting {
  std::string name;
  Value value;
};

// What a pass may assume about the calls of the function that it rewrites.
struct PassContext {
  std::span<const Slot> slots;  // the values of constant slots may be folded in
  bool is_frozen = false;
  std::optional<bool> grad_enabled;                     // the grad mode on entry, if it is known
  std::span<const Setting> settings;                    // those of PyTorch's that hold throughout
  const std::vector<bool>* constant_tensors = nullptr;  // by slot: nothing writes the tensor that it holds
  std::shared_ptr<DerivedObjects> derived = std::make_shared<DerivedObjects>();
  const Signature* signature = nullptr;  // null for code that takes any arguments
  bool is_derived = false;               // autodiff wrote it, so its numbers follow from sizes
  bool takes_gradients = true;           // a region may take in `autograd.grad`
};

// A pass is a function `bool(Function&, const PassContext&)`, which pipeline.cpp lists. It keeps a verified function
// verified, and returns whether it changed anything.

// Runs the passes that leave plain operators, until nothing changes.
void simplify(Function& function, const PassContext& context);

// Runs every pass on a verified function.
void optimize(Function& function, const PassContext& context);

// Runs the passes that make groups, from the one that makes regions on, or only those after it.
void lower(Function& function, const PassContext& context, bool with_regions);

// The same, for a function that autodiff has written.
void lower_derived(Function& function, bool is_recorded);

// Runs one pass, for tests. Returns false if there is none of that name.
bool run_pass(std::string_view name, Function& function, const PassContext& context);

}  // namespace torchscribe
