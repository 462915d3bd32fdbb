#include "runtime/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "kiln/error.h"

namespace kiln {
namespace {

[[noreturn]] void fail(std::string_view verb, const std::filesystem::path& path, int error) {
  throw UserError(
      fmt::format("cannot {} {}: {}", verb, path.string(), std::generic_category().message(error)));
}

/// Closes `descriptor`.
void write_all(int descriptor, const std::filesystem::path& path,
               const std::function<void(const Sink&)>& produce) {
  if (descriptor < 0) fail("write", path, errno);
  try {
    produce([&](std::string_view piece) {
      while (!piece.empty()) {
        const ssize_t written = write(descriptor, piece.data(), piece.size());
        if (written < 0 && errno != EINTR) fail("write", path, errno);
        if (written > 0) piece.remove_prefix(written);
      }
    });
  } catch (...) {
    close(descriptor);
    throw;
  }
  if (close(descriptor) != 0) fail("write", path, errno);
}

}  // namespace

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const auto close_file = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close_file)> file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail("read", path, errno);
  const auto check_size = [&](std::size_t size) {
    if (size > limit)
      throw UserError(
          fmt::format("cannot read {}: it is longer than the limit of {} bytes", path.string(), limit));
  };
  std::string contents;
  if (struct stat status{}; fstat(fileno(file.get()), &status) == 0 && S_ISREG(status.st_mode)) {
    check_size(status.st_size);
    contents.reserve(status.st_size);
  }
  std::array<char, 16384> block{};
  while (!std::feof(file.get())) {
    const std::size_t count = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get())) fail("read", path, errno);
    check_size(contents.size() + count);
    contents.append(block.data(), count);
  }
  return contents;
}

void write_file(const std::filesystem::path& path, std::string_view contents, unsigned mode) {
  write_file(path, [&](const Sink& write) { write(contents); }, mode);
}

void write_file(const std::filesystem::path& path, const std::function<void(const Sink&)>& produce,
                unsigned mode) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode))
    return write_all(open(path.c_str(), O_WRONLY | O_CLOEXEC), path, produce);
  if (exists && access(path.c_str(), W_OK) != 0) fail("write", path, errno);
  std::error_code unresolved;
  std::filesystem::path target = std::filesystem::canonical(path, unresolved);
  if (unresolved) target = path;
  std::random_device entropy;
  const std::filesystem::path draft =
      target.parent_path() / fmt::format(".kiln-{:x}{:x}.tmp", entropy(), entropy());
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0) fail("write", path, errno);
  if (exists) fchmod(descriptor, status.st_mode & 0777);
  try {
    write_all(descriptor, path, produce);
    if (rename(draft.c_str(), target.c_str()) != 0) fail("write", path, errno);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string result = "'";
  for (const unsigned char c : text.substr(0, longest))
    result += c < ' ' || c == 127 ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  return result + (text.size() > longest ? "...'" : "'");
}

}  // namespace kiln
