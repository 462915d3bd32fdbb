#include "runtime/sim/report.h"

#include <fmt/core.h>

#include <algorithm>

#include "kiln/error.h"

namespace kiln::sim {
namespace {

constexpr std::size_t max_stalled_groups = 12;

std::string_view trim(std::string_view text) {
  const std::size_t begin = text.find_first_not_of(" \t\r");
  if (begin == std::string_view::npos) return {};
  return text.substr(begin, text.find_last_not_of(" \t\r") - begin + 1);
}

const Program::File* file_at(const Program& program, u32 pc) {
  const SourceLine source = program.origins[pc].source;
  const auto file = program.files.find(source.file);
  return source.line != 0 && file != program.files.end() ? &file->second : nullptr;
}

/// The instruction's line in the CUDA text, or 0 if it has none there.
u32 line_in_source(const Program& program, u32 pc) {
  const u32 line = program.origins[pc].source.line;
  const Program::File* file = file_at(program, pc);
  return line <= program.source.size() && (file == nullptr || !file->is_header) ? line : 0;
}

std::string_view nth_line(std::string_view text, u32 line) {
  for (; line > 1 && !text.empty(); --line)
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  return text.substr(0, text.find('\n'));
}

/// The text of the nearest comment line at or above the instruction's CUDA line that `wanted` accepts.
std::string_view comment_above(const Program& program, u32 pc, bool (*wanted)(std::string_view)) {
  for (u32 index = line_in_source(program, pc); index-- > 0;) {
    const std::string_view text = trim(program.source[index]);
    if (text.starts_with("// ") && wanted(text.substr(3))) return text.substr(3);
  }
  return {};
}

std::string role_at(const Program& program, u32 pc) {
  const std::string_view role =
      comment_above(program, pc, [](std::string_view c) { return c.starts_with("role: "); });
  return role.empty() ? "" : fmt::format(", role {}", role.substr(6));
}

std::string_view user_line_at(const Program& program, u32 pc) {
  return comment_above(program, pc, [](std::string_view comment) {
    const std::size_t colon = comment.find_last_not_of("0123456789");
    return colon != std::string_view::npos && colon > 0 && colon + 1 < comment.size() &&
           comment[colon] == ':';
  });
}

}  // namespace

std::string describe_cta(const std::array<u32, 3>& id) {
  return fmt::format("CTA ({},{},{})", id[0], id[1], id[2]);
}

std::string describe_global(const Launch& launch, u64 address) {
  const auto distance = [&](const Launch::Range& range) {
    if (address < range.begin) return range.begin - address;
    return address - range.begin < range.bytes ? 0 : address - range.begin - range.bytes + 1;
  };
  const auto nearest = std::ranges::min_element(launch.memory, {}, distance);
  if (nearest == launch.memory.end() || distance(*nearest) > u64{1} << 36) {
    return fmt::format("address {:#x}, which is near no buffer of this launch", address);
  }
  return fmt::format("byte {} of `{}` ({} bytes)", static_cast<i64>(address - nearest->begin), nearest->name,
                     nearest->bytes);
}

std::string describe_line(const Program& program, u32 pc) {
  if (const std::string_view user = user_line_at(program, pc); !user.empty()) return std::string(user);
  const Origin& origin = program.origins[pc];
  const Program::File* file = file_at(program, pc);
  if (file == nullptr) return fmt::format("PTX line {}", origin.ptx_line);
  return fmt::format("{}:{}", file->name, origin.source.line);
}

std::string describe_site(const Program& program, u32 pc) {
  const Origin& origin = program.origins[pc];
  const SourceLine source = origin.source;
  std::string text;
  if (const std::string_view user = user_line_at(program, pc); !user.empty())
    text += fmt::format("\n    {}", user);
  if (line_in_source(program, pc) != 0) {
    text += fmt::format("\n    CUDA line {}: {}", source.line,
                        trim(program.source[source.line - 1]).substr(0, 120));
  } else if (const Program::File* file = file_at(program, pc)) {
    const std::string_view quoted = trim(nth_line(file->text, source.line)).substr(0, 120);
    text += fmt::format("\n    {}:{}{}{}", file->name, source.line, quoted.empty() ? "" : ": ", quoted);
  }
  return text + fmt::format("\n    PTX line {}: {}", origin.ptx_line, origin.opcode);
}

std::string describe_access(const Launch& launch, std::string_view label, const Stamp& stamp) {
  const u32 threads = launch.warps_per_cta * warp_size;
  return fmt::format("\n  {}: thread {} of {}{}{}", label, stamp.thread % threads,
                     describe_cta(launch.cta_id(stamp.cluster, stamp.thread / threads)),
                     role_at(launch.program, stamp.pc), describe_site(launch.program, stamp.pc));
}

std::string compose_report(const Launch& launch, u32 pc, std::string_view headline,
                           std::string_view details) {
  const std::string_view user = user_line_at(launch.program, pc);
  const std::string seed = launch.options.seed != 0 ? fmt::format("\n  seed: {}", launch.options.seed) : "";
  return fmt::format("{}: {}{}{}", user.empty() ? launch.program.name : user, headline, details, seed);
}

void throw_hazard(const Launch& launch, u32 pc, std::string_view headline, std::string_view details) {
  throw HazardError(compose_report(launch, pc, headline, details));
}

void report_stall(const Launch& launch, std::string_view headline,
                  std::span<const std::unique_ptr<Cluster>> clusters) {
  struct Group {
    const Cta* cta;
    u32 pc;
    std::string state;
    std::string warps;
    int count;
  };
  std::vector<Group> groups;
  for (const auto& cluster : clusters) {
    for (const Warp& warp : cluster->warps) {
      for (const Warp::Strand& strand : warp.strands()) {
        const std::string state = strand.blocked ? "waiting for " + strand.awaited() : "running";
        auto group = std::ranges::find_if(groups, [&](const Group& g) {
          return g.cta == &warp.cta && g.pc == strand.pc && g.state == state;
        });
        if (group == groups.end()) {
          if (groups.size() > max_stalled_groups) continue;
          group = groups.insert(group, {&warp.cta, strand.pc, state, "", 0});
        }
        group->warps += fmt::format("{}{}", group->count++ == 0 ? "" : ", ", warp.index);
        if (strand.lanes != warp.live) group->warps += fmt::format(" (lanes {:#x})", strand.lanes);
      }
    }
  }
  std::string details;
  for (const Group& group : std::span(groups).first(std::min(groups.size(), max_stalled_groups))) {
    details += fmt::format("\n  warp{} {} of {}{}: {}{}", group.count > 1 ? "s" : "", group.warps,
                           describe_cta(group.cta->id), role_at(launch.program, group.pc), group.state,
                           describe_site(launch.program, group.pc));
  }
  if (groups.size() > max_stalled_groups) details += "\n  and more";
  throw_hazard(launch, groups.empty() ? 0 : groups[0].pc, headline, details);
}

}  // namespace kiln::sim
