// An entry is the file kernels/KEY.v1: a line that names the format, the hash of the rest, and then the key,
// the cubin, the PTX and NVRTC's log, each after its length.
#include "compiler/jit/cache.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "runtime/files.h"
#include "runtime/notice.h"
#include "runtime/text.h"

namespace kiln::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view format_line = "kiln cache 1\n";
constexpr std::string_view extension = ".v1";
constexpr std::size_t hash_digits = 32;
constexpr std::size_t memory_entries = 128;

std::string hash_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

void append_field(std::string& bytes, std::string_view field) {
  bytes.append(std::to_string(field.size())).append(":").append(field);
}

bool take_field(std::string_view& bytes, std::string& field) {
  const std::size_t colon = bytes.find(':');
  if (colon == std::string_view::npos) return false;
  const auto size = static_cast<std::size_t>(parse_integer(bytes.substr(0, colon)).value_or(-1));
  if (size > bytes.size() - colon - 1) return false;
  field = bytes.substr(colon + 1, size);
  bytes.remove_prefix(colon + 1 + size);
  return true;
}

std::uintmax_t size_limit() {
  const std::string text = environment("KILN_CACHE_BYTES");
  const std::int64_t limit = parse_integer(text).value_or(-1);
  if (limit < 0 && !text.empty())
    notify_once("KILN_CACHE_BYTES is not a number of bytes, so the cache may hold 1 GiB");
  return limit < 0 ? 1 << 30 : limit;
}

/// The folder of entries, or an empty path if there is none that only this user can write: entries are code.
fs::path private_folder() {
  if (directory().empty()) return {};
  fs::path folder = directory() / "kernels";
  std::error_code ignored;
  fs::create_directories(directory(), ignored);
  mkdir(folder.c_str(), 0700);
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
    notify_once(fmt::format("cannot make the folder {}, so kernels are not cached on disk", folder.string()));
    return {};
  }
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    notify_once(
        fmt::format("other users can write to {}, so kernels are not cached on disk", folder.string()));
    return {};
  }
  return folder;
}

std::shared_ptr<const nvrtc::Output> load(const fs::path& path, const std::string& name,
                                          const nvrtc::Input& input) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return nullptr;
  std::string contents;
  try {
    contents = read_file(path, std::size_t{1} << 30);
  } catch (const UserError&) {
    return nullptr;
  }
  if (!contents.starts_with(format_line) || contents.size() < format_line.size() + hash_digits)
    return nullptr;
  std::string_view body = std::string_view(contents).substr(format_line.size() + hash_digits);
  if (contents.compare(format_line.size(), hash_digits, hash_of(body)) != 0) return nullptr;
  auto output = std::make_shared<nvrtc::Output>();
  std::string stored_name;
  for (std::string* field : {&stored_name, &output->binary.cubin, &output->binary.ptx, &output->log})
    if (!take_field(body, *field)) return nullptr;
  if (stored_name != name) return nullptr;
  output->binary.entry = input.entry;
  output->binary.source = input.source;
  output->report = nvrtc::Report::parse(output->log);
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);  // The least recently used go first.
  return output;
}

/// Removes the oldest entries, and drafts that a killed process left, until the rest fit in `limit`.
void evict(const fs::path& folder, std::uintmax_t limit) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    const fs::path& path = file->path();
    if (path.stem().string().size() != hash_digits && !path.filename().string().starts_with(".kiln-"))
      continue;
    std::error_code gone;
    const std::uintmax_t size = file->file_size(gone);
    if (!gone) entries.emplace_back(file->last_write_time(gone), size, path);
  }
  std::ranges::sort(entries, std::greater());
  std::uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    total += size;
    if (total > limit) fs::remove(path, error);
  }
}

void store(const fs::path& path, const std::string& name, const nvrtc::Output& output) {
  std::string body;
  for (const std::string* field : {&name, &output.binary.cubin, &output.binary.ptx, &output.log})
    append_field(body, *field);
  try {
    write_file(path, std::string(format_line) + hash_of(body) + body, 0600);
  } catch (const UserError& error) {
    log_event(error.what());
    notify_once(
        fmt::format("cannot write to {}, so kernels will be compiled again", path.parent_path().string()));
  }
  // Listing the folder is slow, so the limit is enforced at a process's first entry and each sixteenth of it.
  static std::mutex mutex;
  static std::uintmax_t unchecked = std::uintmax_t{1} << 62;
  const std::scoped_lock lock(mutex);
  const std::uintmax_t limit = size_limit();
  unchecked += body.size();
  if (unchecked < limit / 16) return;
  unchecked = 0;
  evict(path.parent_path(), limit);
}

/// Threads that want one key wait for the first.
struct Slot {
  std::mutex mutex;
  std::shared_ptr<const nvrtc::Output> output;
};

struct Memory {
  std::mutex mutex;
  std::list<std::pair<std::string, std::shared_ptr<Slot>>> slots;  ///< The most recent first.
};

Memory& memory() {
  static Memory instance;
  return instance;
}

std::shared_ptr<Slot> slot_for(const std::string& name) {
  const std::scoped_lock lock(memory().mutex);
  auto& slots = memory().slots;
  const auto found = std::ranges::find_if(slots, [&](const auto& entry) { return entry.first == name; });
  if (found != slots.end()) {
    slots.splice(slots.begin(), slots, found);
  } else {
    slots.emplace_front(name, std::make_shared<Slot>());
    if (slots.size() > memory_entries) slots.pop_back();
  }
  return slots.front().second;
}

}  // namespace

std::string key(const nvrtc::Input& input, std::string_view nvrtc_identity, std::string_view kiln_version) {
  std::string bytes;
  append_field(bytes, kiln_version);
  append_field(bytes, nvrtc_identity);
  for (const std::string* field : {&input.architecture, &input.entry, &input.file, &input.source})
    append_field(bytes, *field);
  for (const std::string& option : input.options) append_field(bytes, option);
  return hash_of(bytes);
}

fs::path directory() {
  if (const fs::path chosen = environment("KILN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path base = environment("XDG_CACHE_HOME"); base.is_absolute()) return base / "kiln";
  if (const fs::path home = environment("HOME"); !home.empty()) return home / ".cache" / "kiln";
  return {};
}

Result compile(const nvrtc::Input& input) {
  const std::string name = key(input, nvrtc::identity(), KILN_VERSION);
  const std::shared_ptr<Slot> slot = slot_for(name);
  const std::scoped_lock lock(slot->mutex);
  if (slot->output) return {slot->output, false};
  const fs::path folder = private_folder();
  const fs::path path = folder / (name + std::string(extension));
  if (!folder.empty()) slot->output = load(path, name, input);
  if (slot->output) return {slot->output, false};
  slot->output = std::make_shared<nvrtc::Output>(nvrtc::compile(input));
  if (!folder.empty()) store(path, name, *slot->output);
  return {slot->output, true};
}

void forget() {
  const std::scoped_lock lock(memory().mutex);
  memory().slots.clear();
}

}  // namespace kiln::cache
