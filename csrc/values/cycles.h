// Frees containers that refer only to each other, which counting references never does.
#pragma once

#include <vector>

#include "values/primitive.h"

namespace torchscribe {

// Only a store into an existing container can close a cycle. So it watches those containers, and from time to time
// looks for what they reach that nothing else refers to. One thread at a time may use it and what it watches.
class CycleCollector {
 public:
  // While it lives, the stores of this thread go to `lasting`, or without one to a collector that ends with the scope.
  class Scope;

  CycleCollector() = default;
  CycleCollector(const CycleCollector&) = delete;
  ~CycleCollector();

  static bool is_active();
  // For this thread's collector, if it has one. The first operand is about to receive the others.
  static void note_store(Args operands);
  static void note_shared(const Value& container);

  void watch(const Value& container);

 private:
  void earn(size_t credit);
  void collect();

  std::vector<Value> watched_;
  // A collection waits until other work has paid for as many steps as the last one took.
  size_t credit_ = 0, cost_ = 0;
};

class CycleCollector::Scope {
 public:
  explicit Scope(CycleCollector* lasting = nullptr);
  Scope(const Scope&) = delete;
  ~Scope();

 private:
  CycleCollector own_;
  CycleCollector* outer_;
};

}  // namespace torchscribe
