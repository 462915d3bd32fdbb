#include "compiler/jit/records.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "compiler/jit/cache.h"
#include "kiln/schedule.h"
#include "runtime/files.h"
#include "runtime/notice.h"
#include "runtime/rules.h"
#include "runtime/text.h"

namespace kiln::detail {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* version_key = "kiln_tuning_records";
constexpr int version = 1;
constexpr std::size_t longest_file = std::size_t{64} << 20;

constexpr std::pair<const char*, std::string RecordKey::*> key_fields[] = {
    {"kernel", &RecordKey::kernel},
    {"shape", &RecordKey::shape},
    {"device", &RecordKey::device},
    {"given", &RecordKey::given},
    {"fingerprint", &RecordKey::fingerprint}};

/// As JSON holds it: bytes that are not UTF-8 are replaced.
std::string storable(const std::string& text) {
  return std::string(trimmed(
      Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>()));
}

/// Keys match whatever their case and spacing.
RecordKey comparable(RecordKey key) {
  for (const auto& [name, field] : key_fields)
    key.*field = fmt::format("{}", fmt::join(words(lower_case(plain_text(storable(key.*field)))), ""));
  return key;
}

std::string text_field(const Json& entry, const char* name) {
  if (!entry.contains(name) || !entry[name].is_string())
    throw UserError(fmt::format("it has no text for \"{}\"", name));
  return std::string(trimmed(entry[name].get_ref<const std::string&>()));
}

RecordKey key_of(const Json& entry) {
  RecordKey key;
  for (const auto& [name, field] : key_fields) key.*field = text_field(entry, name);
  key.given = Schedule::parse(key.given).str();
  return key;
}

std::vector<Record> records_in(const Json& document) {
  std::vector<Record> records;
  for (const Json& entry : document["records"]) {
    try {
      Record record{.key = key_of(entry), .schedule = lower_case(text_field(entry, "schedule"))};
      if (record.schedule != cublas_name) record.schedule = Schedule::parse(record.schedule).str();
      if (entry.contains("microseconds") && entry["microseconds"].is_number())
        record.microseconds = entry["microseconds"];
      records.push_back(std::move(record));
    } catch (const UserError& error) {
      throw UserError(fmt::format("record {} is damaged: {}", records.size() + 1, error.what()));
    }
  }
  return records;
}

Json parse_document(const std::string& text) {
  if (trimmed(plain_text(text)).empty()) return {{version_key, version}, {"records", Json::array()}};
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw UserError("it is UTF-16; save it as UTF-8");
  const auto shallow = [](int depth, Json::parse_event_t, Json&) {
    if (depth > 32) throw UserError("it is damaged: it is nested too deeply");
    return true;
  };
  Json document;
  try {
    document = Json::parse(text, shallow);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // It starts with "[json.exception.KIND] ".
    throw UserError(fmt::format("it is damaged: {}", message.substr(message.find(' ') + 1, 200)));
  }
  if (!document.contains(version_key) || !document[version_key].is_number() ||
      document[version_key] < version)
    throw UserError(fmt::format("it is no such file, since it lacks \"{}\": {}", version_key, version));
  if (document[version_key] > version) {
    throw UserError(fmt::format("it has version {}, from a later Kiln; this one reads version {}",
                                document[version_key].dump(), version));
  }
  if (!document.contains("records") || !document["records"].is_array())
    throw UserError("it is damaged: it has no list of records");
  return document;
}

/// The document and its records.
std::pair<Json, std::vector<Record>> read(const std::string& path) {
  std::error_code unknown;
  const std::string text = fs::exists(path, unknown) ? read_file(path, longest_file) : "";
  try {
    Json document = parse_document(text);
    std::vector<Record> records = records_in(document);
    return {std::move(document), std::move(records)};
  } catch (const UserError& error) {
    throw UserError(
        fmt::format("cannot use the tuning records {}, which are left as they are: {}", path, error.what()));
  }
}

/// The file is replaced by renaming, so writers lock its folder. That also leaves no lock file to commit.
class FolderLock {
 public:
  explicit FolderLock(const std::string& file) {
    std::error_code ignored;
    const fs::path folder = fs::weakly_canonical(fs::absolute(file, ignored), ignored).parent_path();
    fs::create_directories(folder, ignored);
    descriptor_ = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor_ < 0)
      throw UserError(fmt::format("cannot write {}: {}", file, std::generic_category().message(errno)));
    while (flock(descriptor_, LOCK_EX) != 0) {
      if (errno == EINTR) continue;
      notify_once(fmt::format("the folder of {} cannot be locked, so tune in one process at a time", file));
      break;
    }
  }
  ~FolderLock() { close(descriptor_); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

}  // namespace

std::string shape_class(std::span<const Argument> arguments) {
  std::vector<std::string> shapes;
  for (const Argument& argument : arguments) {
    if (argument.kind != Argument::Kind::tensor) continue;
    Tensor rounded = argument.tensor;
    for (std::int64_t& size : std::span(rounded.sizes).first(rounded.rank)) size = rules::size_class(size);
    shapes.push_back(rounded.str());
  }
  return fmt::format("{}", fmt::join(shapes, " "));
}

std::string default_records_path() {
  if (std::string chosen = environment("KILN_RECORDS"); !chosen.empty()) return chosen;
  return cache::directory().empty() ? "" : (cache::directory() / "records.json").string();
}

std::vector<Record> read_records(const std::string& path) { return read(path).second; }

std::map<std::string, std::string> find_records(const std::string& path, const RecordKey& key) {
  const auto without_fingerprint = [](RecordKey whole) {
    whole.fingerprint.clear();
    return comparable(whole);
  };
  struct Snapshot {
    std::array<std::int64_t, 4> stamp{};
    std::map<RecordKey, std::map<std::string, std::string>> schedules;
  };
  static std::mutex mutex;
  static std::map<std::string, Snapshot> snapshots;
  struct stat status{};
  if (path.empty() || stat(path.c_str(), &status) != 0) return {};
  const std::array<std::int64_t, 4> stamp{static_cast<std::int64_t>(status.st_ino), status.st_size,
                                          status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  const std::scoped_lock lock(mutex);
  Snapshot& snapshot = snapshots[path];
  if (snapshot.stamp != stamp) {
    snapshot = {.stamp = stamp};
    try {
      for (const Record& record : read_records(path))
        snapshot.schedules[without_fingerprint(record.key)][comparable(record.key).fingerprint] =
            record.schedule;
    } catch (const UserError& error) {
      notify_once(error.what());
    }
  }
  const auto found = snapshot.schedules.find(without_fingerprint(key));
  if (found == snapshot.schedules.end()) return {};
  return found->second;
}

void save_record(const std::string& path, const Record& record) {
  Json entry;
  for (const auto& [name, field] : key_fields) entry[name] = storable(record.key.*field);
  entry["schedule"] = record.schedule;
  entry["microseconds"] = std::round(record.microseconds * 100) / 100;

  const FolderLock lock(path);
  auto [document, records] = read(path);
  // Entries are kept as they are, with any field that a user added, and sorted so that the file merges well.
  std::map<RecordKey, Json> entries;
  for (std::size_t i = 0; i < records.size(); ++i)
    entries[comparable(records[i].key)] = std::move(document["records"][i]);
  entries[comparable(record.key)].update(entry);
  document["records"].clear();
  for (auto& [ignored, kept] : entries) document["records"].push_back(std::move(kept));
  write_file(path, document.dump(2) + "\n");
}

}  // namespace kiln::detail
