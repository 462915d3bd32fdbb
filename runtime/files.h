#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace kiln {

/// Throws `UserError` with the path and the system's reason, also if the file is longer than `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit = std::size_t{1} << 34);

/// Replaces the file in one step, so that a reader or a crash finds the old contents or the new. A link is
/// followed, and a pipe or a device is written in place. `mode` applies to a new file. Throws `UserError`.
void write_file(const std::filesystem::path& path, std::string_view contents, unsigned mode = 0666);

using Sink = std::function<void(std::string_view)>;
/// The same for contents that come in pieces.
void write_file(const std::filesystem::path& path, const std::function<void(const Sink&)>& produce,
                unsigned mode = 0666);

/// `text` in single quotes for a message: cut if it is long, with control characters escaped.
std::string in_quotes(std::string_view text);

}  // namespace kiln
