#include "runtime/cuda/gpu.h"

namespace kiln::cuda {
namespace {

class GpuEvent final : public Event {
 public:
  explicit GpuEvent(const Gpu& gpu) : gpu_(gpu) {
    const OutsideCapture scope(gpu_.context());
    check(api_.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "creating an event");
  }

  ~GpuEvent() override {
    if (!gpu_.is_alive()) return;
    const OutsideCapture scope(gpu_.context());
    api_.cuEventDestroy(event_);
  }

  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;

  bool record(Stream stream) noexcept override {
    const ContextScope scope(gpu_.context());
    return api_.cuEventRecord(event_, stream) == CUDA_SUCCESS;
  }

  bool is_reached() override {
    const OutsideCapture scope(gpu_.context());
    return api_.cuEventQuery(event_) == CUDA_SUCCESS;
  }

  void delay(Stream stream) override {
    const ContextScope scope(gpu_.context());
    check(api_.cuStreamWaitEvent(stream, event_, CU_EVENT_WAIT_DEFAULT),
          "handing a workspace to another stream");
  }

 private:
  const Driver& api_ = driver();
  const Gpu& gpu_;
  CUevent event_ = nullptr;
};

}  // namespace

std::unique_ptr<Event> Gpu::make_event() { return std::make_unique<GpuEvent>(*this); }

}  // namespace kiln::cuda
