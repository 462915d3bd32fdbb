// A plan in words and as a drawing.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/graph/callee.h"
#include "compiler/graph/executable.h"

namespace kiln::graph {
namespace {

std::string type_of(const Slot& slot) { return Node{.dtype = slot.dtype, .shape = slot.view.sizes}.type(); }

/// As one line within a quoted string of Graphviz's, which also reads entities there.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += c == '&' ? "&amp;" : static_cast<unsigned char>(c) < ' ' ? "?" : std::string(1, c);
  }
  return result;
}

}  // namespace

std::string summary_of(const Task& task) {
  const std::string result = type_of(task.results[0]);
  if (!task.node)
    return task.results.size() == 1 ? "copy " + result
                                    : fmt::format("copy {} and {} more", result, task.results.size() - 1);
  const Node& node = *task.node;
  if (node.callee) return fmt::format("call {} -> {}", node.callee->kernel.declaration().name, result);
  const std::string chain = function_list(node.chain);
  if (node.kind == Kind::pointwise) return fmt::format("pointwise {} -> {}", chain, result);
  if (node.kind == Kind::reduce)
    return fmt::format("reduce along [{}]: {} -> {}", fmt::join(node.numbers, ","), chain, result);
  if (node.kind == Kind::attention) {
    return fmt::format("attention {} over {} keys{}{}{}{} -> {}", type_of(task.operands[0]),
                       task.operands[1].view.sizes.back(), node.scores.empty() ? "" : ", scores ",
                       function_list(node.scores), chain.empty() ? "" : ", then ", chain, result);
  }
  if (node.kind > Kind::conv && node.kind < Kind::gather) {
    return fmt::format("{} {}{}{}{}{} -> {}", name_of(node.kind), type_of(task.operands[0]),
                       node.join ? " by " : "", node.join ? name_of(*node.join) : "",
                       chain.empty() ? "" : ", then ", chain, result);
  }
  return fmt::format("{} {} by {}{}{} -> {}", name_of(node.kind), type_of(task.operands[0]),
                     type_of(task.operands[1]), chain.empty() ? "" : ", then ", chain, result);
}

std::string explanation_of(const Executable& executable) {
  std::string text;
  for (const Port& port : executable.inputs) text += fmt::format("input {}\n", port.str());
  for (const Port& port : executable.outputs) text += fmt::format("output {}\n", port.str());
  text += text_of(executable.draft.report) + "plan:\n";
  for (std::size_t i = 0; i < executable.launches.size(); ++i) {
    const Launch& launch = executable.launches[i];
    std::vector<std::string> phases;
    for (const int task : executable.draft.layout.launches[i])
      phases.push_back(summary_of(executable.draft.layout.tasks[task]));
    text += fmt::format("  {}: {}\n     kernel {}, {}", i, fmt::join(phases, "\n   + "),
                        executable.kernel_numbers[i], launch.kernel.declaration().name);
    text += launch.nodes.empty() ? "\n" : fmt::format("; holds {}\n", name_list(launch.nodes, 64));
  }
  const std::set<int> kernels(executable.kernel_numbers.begin(), executable.kernel_numbers.end());
  return text + fmt::format("buffers: {} bytes\nkernels: {}\nlaunches: {}\n",
                            executable.draft.layout.scratch_bytes, kernels.size(),
                            executable.launches.size());
}

std::string graphviz_of(const Draft& draft, std::span<const Port> outputs, Plan::Stage stage) {
  const Listing& listing = stage == Plan::Stage::before ? draft.before : draft.after;
  std::map<const Node*, std::size_t> launches;
  for (std::size_t i = 0; i < draft.layout.launches.size(); ++i)
    for (const int task : draft.layout.launches[i]) launches[draft.layout.tasks[task].node] = i;
  const std::vector<bool> needed = listing.needed_by(listing.outputs);
  std::string text = "digraph model {\n  node [shape=box];\n";
  for (std::size_t i = 0; i < listing.nodes.size(); ++i) {
    if (!needed[i]) continue;
    const Node& node = listing.nodes[i];
    std::string label(name_of(node.kind));
    if (launches.contains(&node)) label = fmt::format("launch {}: {}", launches[&node], label);
    if (!node.chain.empty()) label += "\\n" + function_list(node.chain);
    if (!node.names.empty() && node.kind != Kind::constant)
      label += "\\n" + escaped(name_list(node.names, 2));
    const char* style = node.kind <= Kind::constant ? "shape=ellipse"
                        : is_view(node.kind)        ? "style=dashed"
                                                    : "style=filled";
    text += fmt::format("  n{} [label=\"{}\\n{}\", {}];\n", i, label, node.type(), style);
    for (const int operand : node.operands) text += fmt::format("  n{} -> n{};\n", operand, i);
  }
  for (std::size_t i = 0; i < listing.outputs.size(); ++i) {
    text += fmt::format("  out{0} [label=\"output\\n{1}\", shape=ellipse];\n  n{2} -> out{0};\n", i,
                        escaped(name_list({&outputs[i].name, 1})), listing.outputs[i]);
  }
  return text + "}\n";
}

}  // namespace kiln::graph
