// What the doubles of the driver and of the runtime share.
#pragma once

#include <cuda.h>
#include <string.h>

#include <functional>
#include <vector>

constexpr int kDevices = 2;

// The tests read and write this through ctypes.
struct Controls {
  int architectures[kDevices] = {90, 80};
  const char* failing = "";  // the name of a function that fails
  // Of the last launch:
  int device = 0;
  CUstream stream = nullptr;
  unsigned blocks = 0, threads = 0;
  // From the host, where a graph counts once.
  int launches = 0, loads = 0, captures = 0;
  int is_busy = 0;  // nobody has waited for the last launch
  void (*add_unknown_image)(const void* image) = nullptr;
  void (*around_graph)(int begins) = nullptr;
  void (*run_operator)(int number) = nullptr;
};
extern Controls controls;

#define REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error
#define MAY_FAIL() REQUIRE(strcmp(__func__, controls.failing) != 0, OUT_OF_MEMORY)

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};

struct CUstream_st {
  CUgraph capture = nullptr;
  unsigned long long capture_id = 0;
  bool is_invalidated = false;
};

// Work runs at once, unless the stream is being captured. False if that capture has been invalidated.
bool enqueue(CUstream stream, std::function<void()> work);
// These say whether the call is allowed. If not, they invalidate the capture that forbids it.
bool may_synchronize(CUstream stream);
bool may_synchronize_all();
bool may_call_unsafely();
