// Stops a call from outside: by a stop token, or by a signal whose handler in the host language raises.
#pragma once

#include <cstdint>
#include <stop_token>
#include <utility>

#include "values/error.h"

namespace torchscribe {

// A program was compiled for the errors that its operators raise, so none of its handlers sees this one.
class Interruption : public ProgramError {
 public:
  explicit Interruption(const ProgramError& cause) : ProgramError(cause) {}
};

// Installs a function that runs the host's pending signal handlers and throws what they raise. A thread that is in a
// loop calls it about ten times a second.
void set_signal_check(void (*check)());

// Decides when the calls of one thread look for a reason to stop. Its methods throw Interruption.
class Watch {
 public:
  // While it lives, the calls of this thread obey `token`.
  class Scope {
   public:
    explicit Scope(const std::stop_token& token) : outer_(std::exchange(of_this_thread().token_, &token)) {}
    Scope(const Scope&) = delete;
    ~Scope() { of_this_thread().token_ = outer_; }

   private:
    const std::stop_token* outer_;
  };

  static Watch& of_this_thread();

  // For each backward jump and each call of a function: a program cannot run for ever without them.
  void turn() {
    if (--turns_left_ < 0) [[unlikely]]
      check();
  }
  // The time that these take is unknown, so they bring the next check nearer.
  void before_primitive() { turns_left_ -= kTurnsForPrimitive; }
  void before_operator() {
    turns_left_ = 0;
    check_token();
  }

  void check();
  void check_token() const {
    if (token_ && token_->stop_requested()) [[unlikely]]
      cancel();
  }

 private:
  static constexpr int64_t kTurnsBetweenChecks = 1024, kTurnsForPrimitive = 16;

  [[noreturn]] static void cancel();

  int64_t turns_left_ = 0;
  int64_t next_signal_check_ = 0;  // in milliseconds
  const std::stop_token* token_ = nullptr;
};

const ClassRef& cancelled_class();  // of the Interruption that a token causes

}  // namespace torchscribe
