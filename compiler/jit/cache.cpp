// An entry is the file kernels/KEY.v1: a line that names the format, the hash of the rest, and then the key
// and its fields, each after its length. NVRTC's fields are the cubin, the PTX and the log.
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

fs::path entry_folder() { return directory() / "kernels"; }

/// Makes the folder of entries. Says why not, unless only this user can write to it: entries are code.
std::string prepare_folder() {
  if (directory().empty()) return "none of KILN_CACHE_DIR, XDG_CACHE_HOME and HOME is set";
  const fs::path folder = entry_folder();
  std::error_code ignored;
  fs::create_directories(directory(), ignored);
  mkdir(folder.c_str(), 0700);
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode))
    return fmt::format("cannot make the folder {}", folder.string());
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return fmt::format("other users can write to {}", folder.string());
  return "";
}

/// Empty if there is no folder that is fit for entries.
fs::path path_of(const std::string& name, std::string_view ending = extension) {
  if (directory().empty()) return {};
  const std::string fault = prepare_folder();
  if (fault.empty()) return entry_folder() / (name + std::string(ending));
  notify_once(fault + ", so kernels are not cached on disk");
  return {};
}

bool load(const std::string& name, std::initializer_list<std::string*> fields) {
  const fs::path path = path_of(name);
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  std::string contents;
  try {
    contents = read_file(path, std::size_t{1} << 30);
  } catch (const UserError&) {
    return false;
  }
  if (!contents.starts_with(format_line) || contents.size() < format_line.size() + hash_digits) return false;
  std::string_view body = std::string_view(contents).substr(format_line.size() + hash_digits);
  if (contents.compare(format_line.size(), hash_digits, hash_of(body)) != 0) return false;
  std::string stored_name;
  if (!take_field(body, stored_name) || stored_name != name) return false;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);  // The least recently used go first.
  return std::ranges::all_of(fields, [&](std::string* field) { return take_field(body, *field); });
}

/// The entries, and drafts that a killed process left, with the newest first.
std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> list_entries() {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(entry_folder(), error), end; !error && file != end;
       file.increment(error)) {
    const fs::path& path = file->path();
    const std::string stem = path.stem();
    const bool is_entry =
        stem.size() == hash_digits && stem.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (!is_entry && !stem.starts_with(".kiln-")) continue;
    std::error_code gone;
    const std::uintmax_t size = file->file_size(gone);
    if (!gone) entries.emplace_back(file->last_write_time(gone), size, path);
  }
  std::ranges::sort(entries, std::greater());
  return entries;
}

/// Removes the oldest entries until the rest fit in `limit`.
void evict(std::uintmax_t limit) {
  std::uintmax_t total = 0;
  std::error_code ignored;
  for (const auto& [time, size, path] : list_entries()) {
    total += size;
    if (total > limit || limit == 0) fs::remove(path, ignored);
  }
}

void write_entry(const fs::path& path, std::string_view contents) {
  if (path.empty()) return;
  try {
    write_file(path, contents, 0600);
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
  unchecked += contents.size();
  if (unchecked < limit / 16) return;
  unchecked = 0;
  evict(limit);
}

void store(const std::string& name, std::initializer_list<const std::string*> fields) {
  std::string body;
  append_field(body, name);
  for (const std::string* field : fields) append_field(body, *field);
  write_entry(path_of(name), std::string(format_line) + hash_of(body) + body);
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
  nvrtc::Output output{.binary = {.entry = input.entry, .source = input.source}};
  const bool found = load(name, {&output.binary.cubin, &output.binary.ptx, &output.log});
  if (found) {
    output.report = nvrtc::Report::parse(output.log);
  } else {
    output = nvrtc::compile(input);
    store(name, {&output.binary.cubin, &output.binary.ptx, &output.log});
  }
  slot->output = std::make_shared<nvrtc::Output>(std::move(output));
  return {slot->output, !found};
}

std::string key_of_text(std::string_view text) { return hash_of(hash_of(text) + KILN_VERSION); }

std::string remember(const std::string& key, const std::function<std::string()>& make) {
  std::string bytes;
  if (load(key, {&bytes})) return bytes;
  bytes = make();
  store(key, {&bytes});
  return bytes;
}

std::string publish(std::string_view text, std::string_view extension) {
  const fs::path path = path_of(hash_of(text), extension);
  write_entry(path, text);
  std::error_code unknown;
  return fs::exists(path, unknown) ? fs::absolute(path, unknown) : "";
}

Usage usage() {
  Usage usage{.limit = size_limit(), .fault = prepare_folder()};
  if (!usage.fault.empty()) return usage;
  if (access(entry_folder().c_str(), W_OK) != 0) usage.fault = "cannot write to " + entry_folder().string();
  for (const auto& [time, size, path] : list_entries()) {
    ++usage.entries;
    usage.bytes += size;
  }
  return usage;
}

void clear() {
  if (prepare_folder().empty()) evict(0);
}

void forget() {
  const std::scoped_lock lock(memory().mutex);
  memory().slots.clear();
}

}  // namespace kiln::cache
