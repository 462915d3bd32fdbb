// Launches captured in a CUDA graph and timed with events.
#include "runtime/cuda/gpu.h"

namespace kiln::cuda {
namespace {

class GraphRecording final : public Recording {
 public:
  explicit GraphRecording(CUcontext context) : context_(context) {}

  ~GraphRecording() override {
    const ContextScope scope(context_);
    if (executable_) api_.cuGraphExecDestroy(executable_);
    if (graph_) api_.cuGraphDestroy(graph_);
    if (start_) api_.cuEventDestroy(start_);
    if (end_) api_.cuEventDestroy(end_);
    if (stream_) api_.cuStreamDestroy(stream_);
  }

  void capture(const std::function<void(Stream)>& launches) {
    const ContextScope scope(context_);
    check(api_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "creating a stream");
    check(api_.cuEventCreate(&start_, CU_EVENT_DEFAULT), "creating an event");
    check(api_.cuEventCreate(&end_, CU_EVENT_DEFAULT), "creating an event");
    check(api_.cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "starting a capture");
    try {
      launches(stream_);
    } catch (...) {
      api_.cuStreamEndCapture(stream_, &graph_);
      throw;
    }
    check(api_.cuStreamEndCapture(stream_, &graph_), "ending a capture");
    check(api_.cuGraphInstantiate(&executable_, graph_, 0), "instantiating a graph");
  }

  double replay() override {
    const ContextScope scope(context_);
    check(api_.cuEventRecord(start_, stream_), "timing a graph");
    check(api_.cuGraphLaunch(executable_, stream_), "launching a graph");
    check(api_.cuEventRecord(end_, stream_), "timing a graph");
    check(api_.cuStreamSynchronize(stream_), "running a graph");
    float milliseconds = 0;
    check(api_.cuEventElapsedTime(&milliseconds, start_, end_), "timing a graph");
    return milliseconds * 1e3;
  }

  void launch(Stream stream) override {
    const ContextScope scope(context_);
    check(api_.cuGraphLaunch(executable_, stream), "launching a graph");
  }

 private:
  const Driver& api_ = driver();
  CUcontext context_;
  Stream stream_ = nullptr;
  CUevent start_ = nullptr;
  CUevent end_ = nullptr;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

}  // namespace

std::unique_ptr<Recording> Gpu::record(const std::function<void(Stream)>& launches) {
  auto recording = std::make_unique<GraphRecording>(context_);
  recording->capture(launches);
  return recording;
}

}  // namespace kiln::cuda
