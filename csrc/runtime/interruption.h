// Stops a call from outside: by a stop token, or by a signal whose handler in the host language raises. The error is
// raised where the program was compiled to expect one, so that its `finally` and `__exit__` code runs.
#pragma once

#include <cstdint>
#include <stop_token>

#include "values/error.h"

namespace torchscribe {

// An error that none of a program's handlers sees. The runtime restores the modes and releases the locks instead.
class Abort : public ProgramError {
 public:
  explicit Abort(const ProgramError& cause) : ProgramError(cause) {}
};

// Installs a function that runs the host's pending signal handlers and throws what they raise. A thread that is in a
// loop calls it about ten times a second.
void set_signal_check(void (*check)());

// Decides when the calls of one thread look for a reason to stop. Its methods throw ProgramError.
class Watch {
 public:
  // While it lives, the calls of this thread obey `token`. Its error is raised once, and then, if the program is still
  // running a second later, as an Abort.
  class Scope {
   public:
    explicit Scope(const std::stop_token& token);
    Scope(const Scope&) = delete;
    ~Scope();

    bool has_cancelled() const { return abort_at_ != 0; }

   private:
    friend class Watch;
    void cancel();

    const std::stop_token& token_;
    Scope* outer_;
    int64_t abort_at_ = 0;  // in milliseconds
  };

  static Watch& of_this_thread();

  // For each turn of a loop and each call of a function: a program cannot run for ever without them.
  void turn() {
    if (--turns_left_ < 0) [[unlikely]]
      check();
  }
  // The time that these take is unknown, so they bring the next check nearer.
  void before_primitive() { turns_left_ -= kTurnsForPrimitive; }
  void before_operator() {
    turns_left_ = 0;
    if (++operators_ % kOperatorsBetweenRests == 0) rest();
    check_token();
  }

  void check();
  void check_token() const {
    if (scope_ && scope_->token_.stop_requested()) [[unlikely]]
      scope_->cancel();
  }

 private:
  static constexpr int64_t kTurnsBetweenChecks = 1024, kTurnsForPrimitive = 16;
  static constexpr uint32_t kOperatorsBetweenRests = 8;

  static void rest();  // looks after what needs a moment between two operators

  int64_t turns_left_ = 0;
  uint32_t operators_ = 0;
  int64_t next_signal_check_ = 0;  // in milliseconds
  Scope* scope_ = nullptr;
};

const ClassRef& cancelled_class();  // of the error that a token causes
ProgramError cancellation();

}  // namespace torchscribe
