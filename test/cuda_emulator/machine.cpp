// Runs the threads of a CUDA grid as fibers, and checks every memory access that they make.
//
// The order is the worst one for a kernel that lacks a barrier: a warp runs as far as it can before the next one
// starts.
#include <dlfcn.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

#include <map>
#include <mutex>

#include "shim.h"

Dim threadIdx, blockIdx, blockDim;
extern "C" int machine_has_memory(uintptr_t start, uintptr_t size);

namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 1024;
constexpr uintptr_t kStackBytes = 1 << 20, kPageBytes = 4096;

enum class State { Ready, AtShuffle, AtBarrier, Done };

struct Thread {
  char* stack;
  jmp_buf resume;  // swapcontext() would make a system call for every switch
  State state;
  bool has_turn;
  unsigned long long offered, received;
  int lane_mask;
};

Thread threads[kMaxThreads];
Thread* running;
jmp_buf scheduler;
void (*kernel)(const void*);
const void* kernel_arguments;
const char* fault;
using Memory = std::map<uintptr_t, uintptr_t>;  // from the end of each allocation to its start
Memory everyday_memory;
thread_local Memory graph_memory, *memory = &everyday_memory;
std::recursive_mutex in_use;

void pause_as(State state) {
  running->state = state;
  if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

void thread_main() {
  while (true) {
    running->has_turn = false;
    kernel(kernel_arguments);
    pause_as(State::Done);
  }
}

void resume(unsigned number) {
  running = &threads[number];
  threadIdx = {number % blockDim.x, number / blockDim.x};
  if (_setjmp(scheduler)) return;
  if (running->stack) _longjmp(running->resume, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = running->stack = static_cast<char*>(malloc(kStackBytes));
  start.uc_stack.ss_size = kStackBytes;
  makecontext(&start, thread_main, 0);
  setcontext(&start);
}

unsigned count(State state, unsigned first, unsigned size) {
  unsigned found = 0;
  for (unsigned number = first; number < first + size; ++number) found += threads[number].state == state;
  return found;
}

void run_warp(unsigned first, bool backward) {
  while (true) {
    for (unsigned i = 0; i < kWarp && !fault; ++i) {
      const unsigned number = first + (backward ? kWarp - 1 - i : i);
      if (threads[number].state == State::Ready) resume(number);
    }
    const unsigned waiting = count(State::AtShuffle, first, kWarp);
    if (fault || waiting == 0) return;
    if (waiting < kWarp) {
      fault = "only some threads of a warp reached a shuffle";
      return;
    }
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      Thread& thread = threads[first + lane];
      thread.received = threads[first + (lane ^ thread.lane_mask) % kWarp].offered;
      thread.state = State::Ready;
    }
  }
}

void run_block(unsigned size, bool backward) {
  do {
    for (unsigned number = 0; number < size; ++number) threads[number].state = State::Ready;
    for (unsigned i = 0; i < size && !fault; i += kWarp) run_warp(backward ? size - kWarp - i : i, backward);
  } while (!fault && count(State::AtBarrier, 0, size) == size);
  if (!fault && count(State::Done, 0, size) < size) fault = "only some threads of a block reached a barrier";
}

// Shared memory and constants lie in a library.
bool is_static(uintptr_t address) {
  static uintptr_t known_pages[64];
  uintptr_t& known = known_pages[address / kPageBytes % 64];
  Dl_info library;
  if (known != address / kPageBytes + 1 && !dladdr(reinterpret_cast<void*>(address), &library)) return false;
  known = address / kPageBytes + 1;
  return true;
}

void check_access(uintptr_t address, uintptr_t size) {
  if (address - reinterpret_cast<uintptr_t>(running->stack) < kStackBytes) return;
  if (machine_has_memory(address, size)) {
    if (!running->has_turn) machine_fault("memory is touched while an earlier kernel may be running");
    if (address % size != 0) machine_fault("misaligned address");
  } else if (!is_static(address)) {
    machine_fault("illegal memory access");
  }
}

}  // namespace

extern "C" {

void machine_take_turn() { running->has_turn = true; }

void machine_barrier() { pause_as(State::AtBarrier); }

unsigned long long machine_shuffle(unsigned members, unsigned long long bits, int lane_mask) {
  if (members != ~0u) machine_fault("a shuffle names only part of its warp");
  running->offered = bits;
  running->lane_mask = lane_mask;
  pause_as(State::AtShuffle);
  return running->received;
}

void machine_fault(const char* cause) {
  fault = cause;
  _longjmp(scheduler, 1);
}

void machine_run(void (*entry)(const void*), const void* arguments, unsigned blocks, unsigned width, unsigned height) {
  const std::lock_guard lock(in_use);
  kernel = entry;
  kernel_arguments = arguments;
  blockDim = {width, height};
  if (width * height % kWarp != 0) fault = "a block has a part of a warp";
  for (blockIdx.x = blocks; blockIdx.x-- > 0 && !fault;) run_block(width * height, blockIdx.x % 2);
}

// As on a GPU, a fault stops all later kernels, and is reported only to those who ask. Asking clears it.
const char* machine_take_fault() {
  const char* cause = fault;
  for (unsigned number = 0; cause && number < kMaxThreads; ++number) {
    free(threads[number].stack);
    threads[number].stack = nullptr;
  }
  fault = nullptr;
  return cause;
}

void machine_report(const char* cause) { fault = cause; }

// It takes the place of what had that memory before.
void machine_add_memory(uintptr_t start, uintptr_t size) {
  const std::lock_guard lock(in_use);
  auto next = memory->upper_bound(start);
  while (next != memory->end() && next->second < start + size) next = memory->erase(next);
  if (size > 0) (*memory)[start + size] = start;
}

int machine_has_memory(uintptr_t start, uintptr_t size) {
  const auto allocation = memory->upper_bound(start);
  return allocation != memory->end() && start >= allocation->second && start + size <= allocation->first;
}

// A graph has its own idea of which memory may be used.
void machine_enter_graph() { graph_memory.clear(), memory = &graph_memory; }
void machine_leave_graph() { memory = &everyday_memory; }

// Kernels are built with -fsanitize=kernel-address, which calls these before each load and store.
#define CHECKS_OF_SIZE(size)                                                           \
  void __asan_load##size##_noabort(uintptr_t address) { check_access(address, size); } \
  void __asan_store##size##_noabort(uintptr_t address) { check_access(address, size); }
CHECKS_OF_SIZE(1)
CHECKS_OF_SIZE(2)
CHECKS_OF_SIZE(4)
CHECKS_OF_SIZE(8)
CHECKS_OF_SIZE(16)
void __asan_loadN_noabort(uintptr_t address, uintptr_t size) { check_access(address, size); }
void __asan_storeN_noabort(uintptr_t address, uintptr_t size) { check_access(address, size); }

}  // extern "C"
