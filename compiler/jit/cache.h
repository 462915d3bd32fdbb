// NVRTC's results, kept in memory and on disk.
#pragma once

#include <filesystem>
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

/// KILN_CACHE_DIR, or `kiln` under XDG_CACHE_HOME or ~/.cache. Empty if the environment has none of these.
std::filesystem::path directory();

/// Empties the memory cache, so that the next look-up goes to the disk.
void forget();

}  // namespace kiln::cache
