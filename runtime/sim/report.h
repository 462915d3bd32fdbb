// The wording of reports: which thread, in which role, at which line of the user's, of the CUDA and of the
// PTX.
#pragma once

#include <string>
#include <string_view>

#include "runtime/sim/machine.h"

namespace kiln::sim {

std::string describe_cta(const std::array<u32, 3>& id);
/// The address as an offset from the nearest buffer of the launch.
std::string describe_global(const Launch& launch, u64 address);
/// The user's line of an instruction; failing that, its line in the CUDA or in the PTX.
std::string describe_line(const Program& program, u32 pc);
/// Indented lines, each after a newline, that say where an instruction comes from.
std::string describe_site(const Program& program, u32 pc);
std::string describe_access(const Launch& launch, std::string_view label, const Stamp& stamp);

/// `headline` after the user's line for `pc`, or failing that the kernel's name, and then `details`.
std::string compose_report(const Launch& launch, u32 pc, std::string_view headline, std::string_view details);
[[noreturn]] void throw_hazard(const Launch& launch, u32 pc, std::string_view headline,
                               std::string_view details);

/// Throws a report that says what each warp of these clusters is doing.
[[noreturn]] void report_stall(const Launch& launch, std::string_view headline,
                               std::span<const std::unique_ptr<Cluster>> clusters);

}  // namespace kiln::sim
