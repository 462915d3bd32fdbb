// Tuning records: a JSON file that holds the winning schedule of each kernel, shape class and device.
// The JIT only looks a schedule up, with `find_records`. The tuner and the tools read and write whole files.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/tensor.h"

namespace kiln::detail {

/// Stands in the place of a schedule where cuBLAS runs.
inline constexpr std::string_view cublas_name = "cublas";

struct RecordKey {
  std::string kernel;
  std::string fingerprint;
  std::string shape;
  std::string device;
  std::string given;  ///< The schedule keys that the user pinned.

  auto operator<=>(const RecordKey&) const = default;
};

struct Record {
  RecordKey key;
  std::string schedule;
  double microseconds = 0;
};

/// The tensors' types and sizes, with each size rounded up to four significant bits.
std::string shape_class(std::span<const Argument> arguments);

/// KILN_RECORDS, or else records.json in the cache's folder.
std::string default_records_path();

/// A missing or empty file has no records. Throws `UserError` for one that is damaged or of a later version.
std::vector<Record> read_records(const std::string& path);

/// The schedules of the records that match `key` in all but the fingerprint, by their fingerprints. Never
/// throws for a bad file, but says so once on standard error.
std::map<std::string, std::string> find_records(const std::string& path, const RecordKey& key);

/// Adds or replaces one record. Other processes may do so at the same time. Throws `UserError`, and then
/// leaves the file as it was.
void save_record(const std::string& path, const Record& record);

}  // namespace kiln::detail
