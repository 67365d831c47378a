// The driver's streams, captures and graphs. A graph keeps the addresses that it was captured with, as a real one does.
#include <set>

#include "device.h"

struct CUgraphExec_st : CUgraph_st {};

namespace {

std::set<CUstream> capturing;
thread_local CUstream captured_by_this_thread = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool is_made(CUstream stream) { return stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD; }

}  // namespace

bool enqueue(CUstream stream, std::function<void()> work) {
  if (is_made(stream) && stream->capture) {
    stream->capture->nodes.push_back(std::move(work));
    return !stream->is_invalidated;
  }
  ++controls.launches;
  controls.is_busy = true;
  work();
  return true;
}

bool may_synchronize(CUstream stream) {
  if (is_made(stream) && stream->capture) return !(stream->is_invalidated = true);
  controls.is_busy = false;
  return true;
}

bool may_synchronize_all() {
  for (CUstream stream : capturing) stream->is_invalidated = true;
  return capturing.empty() && may_synchronize(nullptr);
}

bool may_call_unsafely() {
  if (!captured_by_this_thread || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return true;
  return !(captured_by_this_thread->is_invalidated = true);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  MAY_FAIL();
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  MAY_FAIL();
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED);  // any other would bar the default stream during a capture
  *stream = new CUstream_st;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = !is_made(stream) || !stream->capture ? CU_STREAM_CAPTURE_STATUS_NONE
            : stream->is_invalidated             ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                 : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  MAY_FAIL();
  REQUIRE(is_made(stream), STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(!stream->capture, ILLEGAL_STATE);
  *stream = {new CUgraph_st, static_cast<unsigned long long>(++controls.captures)};
  capturing.insert(stream);
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) captured_by_this_thread = stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  REQUIRE(is_made(stream) && stream->capture, ILLEGAL_STATE);
  const CUstream_st ended = *stream;
  *stream = {};
  capturing.erase(stream);
  captured_by_this_thread = nullptr;
  *graph = ended.is_invalidated ? nullptr : ended.capture;
  REQUIRE(!ended.is_invalidated, STREAM_CAPTURE_INVALIDATED);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  MAY_FAIL();
  REQUIRE(graph, INVALID_VALUE);
  *executable = new CUgraphExec_st{*graph};
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  delete executable;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  MAY_FAIL();
  const auto run = [graph = CUgraph_st(*executable)] {
    controls.around_graph(true);
    for (const auto& node : graph.nodes) node();
    controls.around_graph(false);
  };
  REQUIRE(enqueue(stream, run), STREAM_CAPTURE_INVALIDATED);
  return CUDA_SUCCESS;
}

extern "C" {

// For PyTorch's operators, which run in Python. With a negative number, the operator has run already.
int device_enqueue_operator(CUstream stream, int number) {
  return enqueue(stream, [number] { number < 0 ? void() : controls.run_operator(number); });
}

int device_may_synchronize(CUstream stream) { return may_synchronize(stream); }

}  // extern "C"
