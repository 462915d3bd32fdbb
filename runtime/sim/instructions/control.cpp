// Branches, calls, exits, and the functions that the driver provides.
#include <fmt/core.h>
#include <fmt/printf.h>

#include <cstdio>
#include <cstring>

#include "runtime/sim/access.h"
#include "runtime/sim/cpp_names.h"
#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/machine.h"

namespace kiln::sim {
namespace {

using Symbols = std::vector<Linker::Symbol>;

u64 load(Warp& warp, int lane, Space space, u64 address, u64 bytes) {
  u64 value = 0;
  std::memcpy(&value, locate(warp, lane, space, address, {bytes, bytes}).data, bytes);
  return value;
}

std::string load_string(Warp& warp, int lane, u64 address) {
  std::string text;
  while (const u64 c = load(warp, lane, Space::generic, address + text.size(), 1))
    text += static_cast<char>(c);
  return text;
}

/// Formats one conversion, such as `%5.2f`, and moves `arguments` past its value.
std::string format_one(Warp& warp, int lane, const std::string& conversion, u64& arguments) {
  const char kind = conversion.back();
  if (kind == '%') return "%";
  const bool real = std::string_view("aAeEfFgG").find(kind) != std::string_view::npos;
  const u64 bytes = real || conversion.find_first_of("lzsp") != std::string::npos ? 8 : 4;
  arguments = (arguments + bytes - 1) / bytes * bytes + bytes;
  const u64 value = load(warp, lane, Space::generic, arguments - bytes, bytes);
  if (kind == 'p') return fmt::format("{:#x}", value);
  // fmt would build a field of any width that the text asks for.
  if (conversion.size() > 10 || conversion.find('*') != std::string::npos) return conversion;
  try {
    if (real) return fmt::sprintf(conversion, std::bit_cast<double>(value));
    if (kind == 's') return fmt::sprintf(conversion, load_string(warp, lane, value));
    return bytes == 8 ? fmt::sprintf(conversion, static_cast<i64>(value))
                      : fmt::sprintf(conversion, static_cast<int>(value));
  } catch (const fmt::format_error&) {
    return conversion;
  }
}

void print(Warp& warp, int lane, u64 format_address, u64 arguments) {
  const std::string format = load_string(warp, lane, format_address);
  std::string text;
  for (std::size_t at = 0; at < format.size();) {
    const std::size_t end =
        format[at] == '%' ? format.find_first_of("%cdiouxXpsaAeEfFgG", at + 1) : std::string::npos;
    if (end == std::string::npos) {
      text += format[at++];
    } else {
      text += format_one(warp, lane, format.substr(at, end + 1 - at), arguments);
      at = end + 1;
    }
  }
  if (warp.launch.options.print) {
    warp.launch.options.print(text);
  } else {
    fmt::print("{}", text);
  }
}

Symbols parameter_list(Decoder& d) {
  Symbols symbols;
  if (d.operands_left() == 0 || d.peek().kind != Operand::list) return symbols;
  for (const Operand& item : d.next().items) {
    const auto symbol = d.linker.find_variable(d.scope(), item.text);
    if (!symbol || symbol->space != Space::local)
      d.refuse("the arguments of a call must be `.param` variables");
    symbols.push_back(*symbol);
  }
  return symbols;
}

void call_malloc(Decoder& d, const Linker::Symbol& result, const Linker::Symbol& size) {
  if (result.bytes != sizeof(u64)) d.refuse("the call does not match the function");
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) {
      const u64 address = warp.launch.heap.allocate(load(warp, lane, Space::local, size.address, 8));
      std::memcpy(&warp.local_memory(lane)[result.address], &address, sizeof address);
    }
    return Flow::next;
  };
}

void call_free(Decoder& d, const Linker::Symbol& pointer) {
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) {
      const u64 address = load(warp, lane, Space::local, pointer.address, 8);
      if (address != 0 && !warp.launch.heap.release(address))
        warp.fault(lane, fmt::format("bad call: `free` of {:#x}, which is no block in use", address));
    }
    return Flow::next;
  };
}

void call_driver(Decoder& d, std::string_view name, const Symbols& results, const Symbols& arguments) {
  if (name == "malloc" && results.size() == 1 && arguments.size() == 1)
    return call_malloc(d, results[0], arguments[0]);
  if (name == "free" && arguments.size() == 1) return call_free(d, arguments[0]);
  const bool prints = name == "vprintf" && arguments.size() == 2;
  if (!prints && (name != "__assertfail" || arguments.size() != 5)) {
    d.refuse(fmt::format("the function `{}` is not defined in this PTX", cpp_name(name)));
  }
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) {
      const auto argument = [&](int i, u64 bytes) {
        return load(warp, lane, Space::local, arguments[i].address, bytes);
      };
      if (!prints) {
        warp.fault(lane, fmt::format("assertion failed: {} ({}:{})", load_string(warp, lane, argument(0, 8)),
                                     load_string(warp, lane, argument(1, 8)), argument(2, 4)));
      }
      print(warp, lane, argument(0, 8), argument(1, 8));
    }
    return Flow::next;
  };
}

bool matches(const Linker::Target& target, const Symbols& results, const Symbols& arguments) {
  const auto bytes = &Linker::Symbol::bytes;
  return std::ranges::equal(target.results, results, {}, bytes, bytes) &&
         std::ranges::equal(target.parameters, arguments, {}, bytes, bytes);
}

void copy_parameters(Warp& warp, int lane, const Symbols& to, const Symbols& from) {
  std::byte* memory = warp.local_memory(lane).data();
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (to[i].bytes != 0) std::memmove(memory + to[i].address, memory + from[i].address, to[i].bytes);
  }
}

// Each function has one set of registers. Its return address is 0 while it is not running, and 1 + the pc of
// the call while it is. `ret` comes back to the call itself, which then collects the results.
template <class TargetOf>
void call_target(Decoder& d, const Symbols& results, const Symbols& arguments, TargetOf target_of) {
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    constexpr u64 returned = u64{1} << 32;
    Mask entering = 0;
    Lanes begins{};
    for (const int lane : LanesOf(lanes)) {
      const Linker::Target& target = target_of(warp, lane);
      u64& state = warp.write(target.return_address)[lane];
      if (state >= returned) {
        copy_parameters(warp, lane, results, target.results);
        state = 0;
        continue;
      }
      if (state != 0) warp.fault(lane, "recursion: the simulator does not run recursive calls");
      copy_parameters(warp, lane, target.parameters, arguments);
      state = warp.pc + 1;
      begins[lane] = target.begin;
      entering |= Mask{1} << lane;
    }
    return entering != 0 ? warp.jump(entering, begins) : Flow::next;
  };
}

void call(Decoder& d) {
  d.take("uni");
  const Symbols results = parameter_list(d);
  const Operand& callee = d.next();
  const Symbols arguments = parameter_list(d);
  if (d.operands_left() == 0) {
    const auto found = d.linker.find_function(callee.text);
    if (!found) return call_driver(d, callee.text, results, arguments);
    if (!matches(*found, results, arguments)) d.refuse("the call does not match the function");
    return call_target(d, results, arguments,
                       [target = *found](Warp&, int) -> const auto& { return target; });
  }
  d.next();  // The prototype.
  const Row pointer = d.source(callee, types::b64);
  call_target(
      d, results, arguments, [=, targets = d.linker.indirect_targets()](Warp& warp, int lane) -> const auto& {
        const u64 address = warp.read(pointer)[lane];
        const auto found = targets->find(address);
        if (found == targets->end() || !matches(found->second, results, arguments))
          warp.fault(lane,
                     fmt::format("bad call: {:#x} is not the address of a function of this type", address));
        return found->second;
      });
}

void leave(Decoder& d) {
  d.take("uni");
  if (d.name() == "exit" || d.linker.current().routine->is_kernel) {
    d.instruction.run = [](Warp& warp, Mask lanes) { return warp.exit(lanes); };
    return;
  }
  d.instruction.run = [link = d.linker.current().return_address](Warp& warp, Mask lanes) {
    Lanes targets{};
    for (const int lane : LanesOf(lanes))
      targets[lane] = std::exchange(warp.write(link)[lane], u64{1} << 32) - 1;
    return warp.jump(lanes, targets);
  };
}

void branch(Decoder& d) {
  d.take("uni");
  d.instruction.run = [target = d.label(d.next())](Warp& warp, Mask lanes) {
    return warp.jump(lanes, target);
  };
}

void branch_by_index(Decoder& d) {
  d.take("uni");
  const Row index = d.source();
  const std::vector<Operand>* labels = d.linker.find_branch_table(d.scope(), d.next().text);
  if (labels == nullptr) d.refuse("its list of targets is not defined");
  std::vector<u32> table;
  for (const Operand& label : *labels) table.push_back(d.label(label));
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    Lanes targets{};
    for (const int lane : LanesOf(lanes)) {
      const auto chosen = static_cast<u32>(warp.read(index)[lane]);
      if (chosen >= table.size()) {
        warp.fault(lane, fmt::format("out-of-bounds access: branch target {} of {}", chosen, table.size()));
      }
      targets[lane] = table[chosen];
    }
    return warp.jump(lanes, targets);
  };
}

// The previous launch has always finished here, but a dependent launch may not count on that before it waits.
void wait_for_previous_launch(Decoder& d) {
  d.instruction.run = [](Warp& warp, Mask lanes) {
    warp.learn(lanes, {&warp.cluster.dependency, 1});
    return Flow::next;
  };
}

void trap(Decoder& d) {
  d.instruction.run = [](Warp& warp, Mask lanes) -> Flow {
    warp.fault(first_lane(lanes), "trap: the kernel stopped itself");
  };
}

}  // namespace

void add_control_opcodes(Opcodes& opcodes) {
  opcodes["bra"] = branch;
  opcodes["brx.idx"] = branch_by_index;
  opcodes["call"] = call;
  opcodes["ret"] = opcodes["exit"] = leave;
  opcodes["trap"] = opcodes["brkpt"] = trap;
  opcodes["griddepcontrol.wait"] = wait_for_previous_launch;
  opcodes["griddepcontrol.launch_dependents"] = no_effect;
  opcodes["nanosleep.u32"] = [](Decoder& d) {
    d.source();
    no_effect(d);
  };
}

}  // namespace kiln::sim
