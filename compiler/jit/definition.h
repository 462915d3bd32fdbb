// What the copies of a `Kernel` share: which schedule each shape runs.
#pragma once

#include <atomic>
#include <optional>
#include <shared_mutex>
#include <unordered_map>

#include "compiler/jit/records.h"
#include "compiler/jit/specializer.h"
#include "runtime/cuda/cublas.h"

namespace kiln::detail {

/// What `with` and `with_records` asked for.
struct Request {
  Schedule schedule;
  std::optional<std::string> records;  ///< The default file if there is no value, and no file if it is empty.

  [[nodiscard]] std::string records_path() const { return records ? *records : default_records_path(); }
};

struct Selection {
  Schedule schedule;
  std::shared_ptr<Build> build;
};

/// All that launches of one shape on one device need.
struct Route {
  const Request* request = nullptr;
  std::shared_ptr<Device> device;
  std::vector<Argument> example;
  std::shared_ptr<Trace> trace;

  std::string schedule;
  bool repacks = false;
  std::shared_ptr<const Launcher> launcher;
  std::unique_ptr<const cuda::CublasGemm> cublas;  ///< Runs instead of the launcher, if it is set.
  mutable std::atomic<bool> was_launched = false;
};

/// A kernel that is given a host pointer faults, and takes the whole context with it.
void check_reachable(const Declaration& declaration, Device& device, ArgumentList arguments);

class Definition : public Specializer {
 public:
  using Specializer::Specializer;

  /// Equal requests have one address, for the life of this object.
  const Request* intern(const Request& request);

  /// Allocates nothing for a shape that it has seen.
  std::shared_ptr<const Route> route(const Request* request, const std::shared_ptr<Device>& device,
                                     ArgumentList arguments);

  /// The recorded schedule if there is one, and otherwise the best by the model that compiles cleanly.
  Selection choose(const Request& request, Target target, const DeviceInfo& device, ArgumentList arguments);

  /// Makes `record` the choice for its shape in this process.
  void adopt(const Record& record);

  [[nodiscard]] RecordKey record_key(const Request& request, const DeviceInfo& device,
                                     ArgumentList arguments);

 private:
  std::optional<std::string> recorded(const Request& request, const DeviceInfo& device,
                                      ArgumentList arguments);
  Selection choose_by_model(const Schedule& request, const compiler::Machine& machine,
                            ArgumentList arguments);
  std::shared_ptr<const Route> make_route(const Request* request, const std::shared_ptr<Device>& device,
                                          ArgumentList arguments);

  std::shared_mutex mutex_;
  std::map<std::pair<std::string, std::optional<std::string>>, Request> requests_;
  std::unordered_multimap<std::uint64_t, std::shared_ptr<const Route>> routes_;
  std::map<RecordKey, std::string> tuned_;
};

}  // namespace kiln::detail
