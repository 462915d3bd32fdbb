// The workloads that `kiln bench` knows by name.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <random>

#include "kiln/source_file.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "tools/kiln/bench.h"

namespace kiln::cli {
namespace {

using Workloads = std::vector<Workload>;

Workloads plain(const std::string& kernel, std::initializer_list<std::string> shapes) {
  Workloads workloads;
  for (const std::string& shape : shapes)
    workloads.push_back({fmt::format("{} {}", kernel, shape), kernel, shape});
  return workloads;
}

Workloads spine() {
  Workloads workloads = plain(
      "gemm", {"2048x2048x2048", "4096x4096x4096", "8192x8192x8192", "4096x14336x4096", "4096x4096x14336"});
  workloads.push_back({"bias+silu 4096x4096x2112", "gemm", "4096x4096x2112 bias=on act=silu"});
  return workloads;
}

Workloads shapes() {
  Workloads workloads = plain(
      "gemm", {"1024x1024x1024", "2560x512x8192", "2560x512x32768", "2560x512x131072", "2304x2048x16384",
               "4352x1024x16384", "1280x3584x18944", "256x256x65536", "512x4096x14336", "128x4096x4096",
               "16x14336x4096", "1x4096x14336", "4000x4000x4000", "4095x4097x4093"});
  workloads.push_back(
      {"addmm 131072x64x147 torch.float16", "gemm", "131072x64x147 bias=on b.dense=n dtype=fp16"});
  workloads.push_back(
      {"addmm 131072x64x147 torch.float32", "gemm", "131072x64x147 bias=on b.dense=n dtype=tf32"});
  return workloads;
}

/// The 3x3 layers of ResNet-50's first three stages, the second where it halves the image.
Workloads conv() {
  return plain("conv2d",
               {"n=64 h=56 w=56 c=64 k=64 padding=1", "n=64 h=56 w=56 c=128 k=128 padding=1 stride=2",
                "n=64 h=14 w=14 c=256 k=256 padding=1"});
}

Workloads forward_attention() {
  return plain("attention", {"b=4 h=16 s=4096 d=128 causal=False", "b=4 h=16 s=4096 d=128 causal=True",
                             "b=1 h=16 s=16384 d=128 causal=True", "b=4 h=32 s=4096 d=64 causal=False"});
}

Workloads attention() {
  Workloads workloads = forward_attention();
  for (const std::string shape : {"b=4 h=16 s=4096 d=128 causal=False", "b=4 h=16 s=4096 d=128 causal=True"})
    workloads.push_back({"attention backward " + shape, "attention_backward", shape});
  return workloads;
}

constexpr const char* groups = "rows=1536+96+700+0+1020+328+8+408 n=4096 k=4096";

Workloads engine() {
  Workloads workloads;
  for (const std::string shape : {"b=128 h=128 s=4096", "b=128 h=16 s=4096"})
    workloads.push_back({"mla decode " + shape + " d=576/512 page=64", "mla_decode", shape + " page=64"});
  for (const std::string shape : {"4096x4096x4096 scales=block", "8192x8192x8192 scales=block"})
    workloads.push_back({"fp8 " + shape, "fp8_gemm", shape});
  const std::string scaled = fmt::format("{} scales=block", groups);
  workloads.push_back({"fp8 grouped " + scaled, "grouped_gemm", scaled + " dtype=e4m3"});
  for (const int rows : {1, 16, 64, 128}) {
    const std::string shape = fmt::format("{}x14336x4096 group=128", rows);
    workloads.push_back({"int4 " + shape, "int4_gemm", shape + " dtype=fp16"});
  }
  workloads.push_back({"gated delta rule b=4 h=16 s=4096 d=128", "gated_delta", "b=4 h=16 s=4096 d=128"});
  for (const int tokens : {64, 4096}) {
    const std::string shape = fmt::format("tokens={} experts=128 top=8 hidden=2048 inter=768", tokens);
    workloads.push_back({"moe " + shape, "moe", shape});
  }
  return workloads;
}

Workloads language() {
  Workloads workloads = forward_attention();
  const std::string decoding = "b=32 h=32 kv=8 s=4096 d=128";
  workloads.push_back({"decode " + decoding, "decode_attention", decoding});
  workloads.push_back({fmt::format("grouped {}", groups), "grouped_gemm", groups});
  for (const std::string shape : {"4096x4096x4096", "8192x8192x8192", "128x7168x16384"})
    workloads.push_back({"fp8 " + shape, "fp8_gemm", shape});
  workloads.push_back({"int4 16x14336x4096 group=128", "int4_gemm", "16x14336x4096 group=128"});
  workloads.push_back(plain("swiglu", {"2048x14336x4096"}).front());
  for (const char* kernel : {"softmax", "rms_norm"})
    for (const Workload& workload : plain(kernel, {"16384x4096", "2048x131072"}))
      workloads.push_back(workload);
  for (const Workload& workload : conv()) workloads.push_back(workload);
  return workloads;
}

/// The peer's logits are three times a standard normal, which is a temperature of a third.
Workloads selection() {
  Workloads workloads;
  for (const std::string limits : {"top_k=50 top_p=0.9", "top_p=0.9"}) {
    workloads.push_back({"sample 64x128256 float32 " + limits, "sample",
                         "rows=64 vocab=128256 dtype=fp32 temperature=0.33333333 " + limits});
  }
  for (const std::string kernel : {"cumsum", "sort"})
    workloads.push_back({kernel + " 4096x8192 torch.float32", kernel, "rows=4096 cols=8192 dtype=fp32"});
  return workloads;
}

/// Stream-K against whole tiles, on the whole card and on twelve SMs, where 20 tiles fall on 6 clusters.
Workloads streamk() {
  Workloads workloads = plain("gemm", {"2560x512x32768", "2560x512x131072"});
  for (Workload& workload : workloads) {
    workload.variants.push_back({"work=streamk", "work=streamk"});
    for (const Schedule& whole :
         Schedule::parse_space("tile=128x128x64|128x256x64|256x128x64 work=grid|persistent"))
      workload.variants.push_back({whole.str(), whole.str()});
    for (const char* work : {"streamk", "persistent"}) {
      const std::string schedule = fmt::format("sms=12 tile=128x256x64 cluster=2x1 work={}", work);
      workload.variants.push_back({schedule, schedule, Search::model});
    }
  }
  return workloads;
}

/// A size from `least` to `most`, spread evenly over its logarithm.
int draw_size(std::mt19937_64& bits, double least, double most) {
  const double fraction = static_cast<double>(bits() >> 11) * 0x1p-53;
  return static_cast<int>(least * std::pow(most / least, fraction));
}

/// Every other shape has its sizes rounded up to multiples of 8.
Workloads random_shapes(std::uint64_t seed) {
  std::mt19937_64 bits(seed);
  Workloads workloads;
  while (workloads.size() < 50) {
    std::array<int, 3> sizes{};
    const int unit = workloads.size() % 2 == 0 ? 8 : 1;
    for (int& size : sizes) size = (draw_size(bits, 1, 16385) + unit - 1) / unit * unit;
    Workload workload = plain("gemm", {fmt::format("{}", fmt::join(sizes, "x"))}).front();
    const bool aligned = std::ranges::all_of(sizes, [](int size) { return size % 8 == 0; });
    workload.groups = {"random shapes", aligned ? "aligned shapes" : "unaligned shapes"};
    workloads.push_back(std::move(workload));
  }
  return workloads;
}

/// Sizes are multiples of 8.
Workloads search(std::uint64_t seed) {
  std::mt19937_64 bits(seed);
  const auto draw = [&](double least, double most) { return draw_size(bits, least, most) / 8 * 8; };
  Workloads workloads;
  while (workloads.size() < 30) {
    const int m = draw(16, 8192);
    const int n = draw(128, 8192);
    const int k = draw(256, 16384);
    Workload workload = plain("gemm", {fmt::format("{}x{}x{}", m, n, k)}).front();
    workload.variants = {
        {"model", "", Search::model}, {"tuned", "", Search::tuned}, {"exhaustive", "", Search::exhaustive}};
    workloads.push_back(std::move(workload));
  }
  return workloads;
}

/// A kernel's name and what followed it: each list of sizes is a workload, and the settings apply to all.
struct AdHoc {
  std::string kernel;
  std::vector<std::string> shapes;
  std::string settings;

  void add_to(Workloads& workloads) {
    if (kernel.empty()) return;
    if (shapes.empty()) shapes.emplace_back();
    for (const std::string& shape : shapes) {
      const std::string all(trimmed(shape + settings));
      workloads.push_back({std::string(trimmed(kernel + " " + all)), kernel, all});
    }
    *this = {};
  }
};

}  // namespace

Agenda read_agenda(const std::vector<std::string>& arguments, std::uint64_t seed) {
  Agenda agenda;
  const auto add = [&](const Workloads& more) {
    agenda.workloads.insert(agenda.workloads.end(), more.begin(), more.end());
  };
  const std::map<std::string, std::function<void()>> suites{
      {"spine", [&] { add(spine()); }},
      {"shapes", [&] { add(shapes()); }},
      {"rowwise", [&] { add(plain("softmax", {"16384x4096", "2048x131072"})); }},
      {"language", [&] { add(language()); }},
      {"everyday", [&] { add(everyday_workloads()); }},
      {"attention-all", [&] { add(attention()); }},
      {"engine", [&] { add(engine()); }},
      {"selection", [&] { add(selection()); }},
      {"llama", [&] { agenda.llama = true; }},
      {"phases", [&] { agenda.phases = true; }},
      {"conv", [&] { add(conv()); }},
      {"streamk", [&] { add(streamk()); }},
      {"search", [&] { add(search(seed)); }},
      {"random", [&] { add(random_shapes(seed)); }},
      {"graph", [&] { agenda.graphs = true; }},
      {"rewrites", [&] { agenda.rewrites = true; }},
      {"latency", [&] { agenda.latency = true; }},
      {"startup", [&] { agenda.startup = true; }}};

  // A path is one word, whatever it holds.
  std::vector<std::string> items;
  for (const std::string& argument : arguments) {
    const std::string text = plain_text(argument);
    if (source_path_of(argument).empty()) {
      for (const std::string_view word : words(text, ",;")) items.emplace_back(word);
    } else {
      items.push_back(argument);
    }
  }
  if (arguments.empty()) items = {"spine", "shapes", "rowwise"};
  AdHoc pending;
  for (const std::string_view word : items) {
    if (!source_path_of(word).empty()) {
      pending.add_to(agenda.workloads);
      pending.kernel = word;
      continue;
    }
    const std::string lower = lower_case(word);
    const bool is_shape = word[0] >= '0' && word[0] <= '9';
    if (is_shape || word.find('=') != std::string_view::npos) {
      if (pending.kernel.empty()) pending.kernel = "gemm";
      if (is_shape) pending.shapes.push_back(lower);
      if (!is_shape) pending.settings.append(" ").append(word);
      continue;
    }
    pending.add_to(agenda.workloads);
    if (suites.contains(lower)) {
      suites.at(lower)();
    } else if (stock_families().contains(lower)) {
      pending.kernel = lower;
    } else {
      std::vector<std::string> names;
      for (const auto& [name, suite] : suites) names.push_back(name);
      throw UserError(fmt::format("{} is neither a stock kernel nor a suite; the suites are {}",
                                  in_quotes(word), fmt::join(names, ", ")));
    }
  }
  pending.add_to(agenda.workloads);
  return agenda;
}

}  // namespace kiln::cli
