// Lets a frozen program's interpreter run ahead of its CUDA work, so that what repeats can be launched as one graph.
//
// A node that has been seen with like operands is answered at once, with tensors that have no memory yet. Whatever
// needs their contents, or those of any other CUDA tensor, first has the backlog launched.
#pragma once

#include <deque>
#include <unordered_map>

#include "replay/graphs.h"

namespace torchscribe::replay {

// What the calls of one program have learned. One thread has it at a time, and the others launch as they go.
struct Habits {
  std::recursive_mutex mutex;
  std::unordered_map<const Work*, std::deque<std::pair<Key, std::shared_ptr<const Outcome>>>> outcomes;  // latest first
  Graphs graphs;
};

// For one call of one function.
class Backlog {
 public:
  enum class Verdict : uint8_t {
    Done,     // the results are there
    Run,      // the caller has to run the node, and may
    RunBody,  // the caller has to run the body of the group, with this backlog
  };

  // Null if the call has to launch as it goes.
  static std::unique_ptr<Backlog> open(Habits& habits);

  Verdict take(const Work& work, std::span<Value> operands, std::span<Value> results);
  // The turns of a loop are what repeats.
  void begin_turn();
  // If it throws, the tensors that were not computed stay without memory, and raise when they are read.
  void launch();

 private:
  Backlog(Habits& habits, std::unique_lock<std::recursive_mutex> lock) : habits_(habits), lock_(std::move(lock)) {}

  void launch_ahead();  // of anything that needs it
  bool can_wait(const Work& work, std::span<const Value> operands, const Tensors& tensors, c10::Device& device) const;

  Habits& habits_;
  std::unique_lock<std::recursive_mutex> lock_;
  Batch batch_;
  int doublings_ = 0;
  int64_t settings_ = 0;  // for the batch
};

}  // namespace torchscribe::replay
