// NVRTC's results, kept in memory and on disk.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "compiler/jit/nvrtc.h"

namespace kiln::cache {

struct Result {
  std::shared_ptr<const nvrtc::Output> output;
  bool compiled = false;  ///< NVRTC had to run.
};

/// `nvrtc::compile`, unless this user has compiled the same before. A cache that is damaged, full or
/// read-only costs only time.
Result compile(const nvrtc::Input& input);

/// 128 bits of hash, in hexadecimal, of all that affects the code.
std::string key(const nvrtc::Input& input, std::string_view nvrtc_identity, std::string_view kiln_version);

/// The key of a result that depends only on `text` and on Kiln's version.
std::string key_of_text(std::string_view text);

/// What `make` returns, or what it returned for this key in an earlier process.
std::string remember(const std::string& key, const std::function<std::string()>& make);

/// Saves `text` as it is, for other programs to open. Returns its path, or nothing if there is no cache.
std::string publish(std::string_view text, std::string_view extension);

struct Usage {
  std::size_t entries = 0;
  std::uintmax_t bytes = 0;
  std::uintmax_t limit = 0;
  std::string fault;  ///< Why nothing can be stored, if that is so.
};

Usage usage();

/// Removes every entry on disk, and no other file. Other processes may be using the cache.
void clear();

/// KILN_CACHE_DIR, or `kiln` under XDG_CACHE_HOME or ~/.cache. Empty if the environment has none of these.
std::filesystem::path directory();

/// Empties the memory cache, so that the next look-up goes to the disk.
void forget();

}  // namespace kiln::cache
