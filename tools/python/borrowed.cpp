#include "tools/python/borrowed.h"

#include "kiln/simulator.h"
#include "runtime/notice.h"
#include "runtime/text.h"

namespace kiln::python {
namespace {

using nb::dlpack::dltensor;
using Code = nb::dlpack::dtype_code;

/// DLPack 1.3's table of C functions, which a framework puts on its tensor type. It spares a call through
/// Python for each tensor. Each function returns 0, or sets a Python exception.
struct ExchangeTable {
  std::uint32_t major, minor;
  const ExchangeTable* older;
  void *allocate, *to_managed, *from_managed;
  int (*view)(PyObject* tensor, dltensor* view);
  int (*current_stream)(int device_type, int device, Stream* stream);
};

const ExchangeTable* table_of(nb::handle object) {
  static PyObject* const attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(object.type(), attribute, nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (table && table->major != 1) table = table->older;
  return table && table->view ? table : nullptr;
}

bool on_gpu(int type) { return type == nb::device::cuda::value || type == nb::device::cuda_managed::value; }
bool on_host(int type) { return type == nb::device::cpu::value || type == nb::device::cuda_host::value; }

std::optional<DType> dtype_of(nb::dlpack::dtype type) {
  constexpr std::pair<Code, DType> known[] = {
      {Code::Bfloat, bf16},
      {Code::Float, fp32},
      {Code::Float, fp16},
      {Code::Float, fp64},
      {Code::Int, int8},
      {Code::Int, int32},
      {Code::Int, int64},
      {Code::UInt, uint8},
      {Code::UInt, uint32},
      {Code::Bool, boolean},
      {Code::Float8_E4M3FN, e4m3},
      {Code::Float8_E5M2, e5m2},
      // Kernels read block scales, and pairs of four-bit floats, as bytes.
      {Code::Float8_E8M0FNU, uint8},
      {Code::Float4_E2M1FN, uint8}};
  for (const auto& [code, dtype] : known) {
    const bool whole = type.lanes == 1 || code == Code::Float4_E2M1FN;
    if (type.code == static_cast<int>(code) && whole && type.bits * type.lanes == 8 * size_of(dtype))
      return dtype;
  }
  return std::nullopt;
}

const std::shared_ptr<Device>& simulator() {
  static const auto* const device = new std::shared_ptr(
      lower_case(trimmed(environment("KILN_DEVICE"))).starts_with("sim") ? default_device()
                                                                         : make_simulator());
  return *device;
}

}  // namespace

Stream to_stream(nb::handle stream) {
  std::uintptr_t address = 0;
  if (!nb::try_cast(nb::getattr(stream, "cuda_stream", nb::getattr(stream, "ptr", stream)), address))
    throw UserError("a stream is a torch.cuda.Stream, a CuPy stream, or a cudaStream_t as an integer");
  return reinterpret_cast<Stream>(address);
}

void Borrowed::refuse(const std::string& name, const std::string& fault) const {
  throw UserError(callee_ + ": " + name + " " + fault);
}

bool Borrowed::take_by_table(nb::handle object, dltensor& view) {
  const ExchangeTable* table = table_of(object);
  if (!table) return false;
  if (table->view(object.ptr(), &view) != 0) throw nb::python_error();
  if (!stream_ && on_gpu(view.device.device_type) &&
      table->current_stream(view.device.device_type, view.device.device_id, &stream_.emplace()) != 0)
    throw nb::python_error();
  return true;
}

dltensor Borrowed::take_by_capsule(nb::handle given, const std::string& name, bool written) {
  // PyTorch before 2.11 exports no tensor that needs a gradient. The detached one has the same memory.
  const bool tracked = nb::getattr(given, "requires_grad", nb::none()).is(nb::handle(Py_True));
  const nb::object object = tracked ? given.attr("detach")() : nb::borrow(given);
  if (!nb::hasattr(object, "__dlpack__"))
    refuse(name, std::string("must be a tensor with DLPack, not ") + nb::inst_name(object).c_str());
  nb::dict options;
  if (on_gpu(nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0])))) {
    // PyTorch before 2.11 has no table.
    if (!stream_ && nb::hasattr(object, "is_cuda"))
      stream_ = to_stream(nb::module_::import_("torch.cuda").attr("current_stream")(object.attr("device")));
    // The producer makes this stream wait for the tensor. To DLPack, the default stream is 1.
    stream_ = stream();
    options["stream"] = std::max<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(*stream_), 1);
  }
  nb::object capsule;
  try {
    capsule = object.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0), **options);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = object.attr("__dlpack__")(**options);
  }
  nb::ndarray<nb::ro>& array = capsules_.emplace_back();
  nb::ndarray<> writable;
  if (!(written ? nb::try_cast(capsule, writable, false) : nb::try_cast(capsule, array, false)))
    refuse(name, written ? "is written, but is read-only" : "gave no valid DLPack capsule");
  if (written) array = nb::ndarray<nb::ro>(writable);
  return {.data = const_cast<void*>(array.data()),
          .device = {array.device_type(), array.device_id()},
          .ndim = static_cast<int>(array.ndim()),
          .dtype = array.dtype(),
          .shape = const_cast<std::int64_t*>(array.shape_ptr()),
          .strides = const_cast<std::int64_t*>(array.stride_ptr())};
}

Tensor Borrowed::take(nb::handle object, const std::string& name, bool written) {
  dltensor view;
  try {
    if (!take_by_table(object, view)) view = take_by_capsule(object, name, written);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string reason = nb::str(error.value()).c_str();
    refuse(name, "cannot be shared through DLPack: " + reason.substr(0, reason.find('\n')));
  }
  const std::optional<DType> dtype = dtype_of(view.dtype);
  if (!dtype) refuse(name, "has a type that Kiln lacks");
  if (view.ndim > max_rank) refuse(name, "has more than " + std::to_string(max_rank) + " dimensions");
  if (!on_gpu(view.device.device_type) && !on_host(view.device.device_type))
    refuse(name, "is neither on an NVIDIA GPU nor on the host");

  const int ordinal = on_gpu(view.device.device_type) ? view.device.device_id : -1;
  const auto place = [](int at) { return at < 0 ? "the host" : "GPU " + std::to_string(at); };
  if (first_ && ordinal != ordinal_)
    refuse(name, "is on " + place(ordinal) + ", but " + *first_ + " is on " + place(ordinal_));
  if (!first_) first_ = &name;
  ordinal_ = ordinal;

  Tensor tensor{
      .data = static_cast<std::byte*>(view.data) + view.byte_offset, .dtype = *dtype, .rank = view.ndim};
  std::int64_t packed = 1;
  for (int i = view.ndim; i-- > 0;) {
    tensor.sizes[i] = view.shape[i];
    tensor.strides[i] = view.strides ? view.strides[i] : packed;
    if (!view.strides) packed *= view.shape[i];
  }
  return tensor;
}

const std::shared_ptr<Device>& Borrowed::device() const { return ordinal_ < 0 ? simulator() : gpu(ordinal_); }

}  // namespace kiln::python
