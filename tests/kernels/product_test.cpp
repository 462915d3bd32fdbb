// Kernels with several MMAs, each of which has a plan of its own. All values are small whole numbers, so
// results are exact.
#include <algorithm>

#include "tests/kernels/dice.h"

namespace kiln::test {
namespace {

/// The axes of `tiles()` and of the loop, and two of fixed size.
enum Side : std::uint8_t { outer, inner, first_fixed, second_fixed };

/// A matrix that the kernel loads or computes, with its value on the host.
struct Node {
  Side rows = outer;
  Side columns = outer;
  std::vector<double> values;
  int left = -1;  ///< The nodes whose product it is, or -1 for an input.
  int right = -1;
  Side depth = outer;
  int addend = -1;
  bool centred = false;  ///< Each row's maximum is subtracted.

  [[nodiscard]] bool has(Side side) const { return rows == side || columns == side; }
  [[nodiscard]] Side beside(Side side) const { return rows == side ? columns : rows; }
};

/// Random products inside a loop, which end in a sum along the loop and, as in attention's backward pass, in
/// an atomic sum across the tiles.
class Network {
 public:
  explicit Network(std::size_t number)
      : dice_(number),
        rig_(rig_for(dice_.among({Target::sm_80, Target::sm_90a, Target::sm_90a, Target::sm_90a,
                                  Target::sm_100a, Target::sm_120}),
                     dice_.below(3))),
        sizes_{dice_.size(200), dice_.size(200), dice_.among({16, 32, 64, 128}), dice_.among({16, 48, 64})},
        dtype_(dice_.among({bf16, number % 2 == 0 ? bf16 : fp32, fp16, tf32})),
        story_(fmt::format("case {} on {}, {} {}", number, name_of(rig_.target), fmt::join(sizes_, "x"),
                           name_of(dtype_))) {
    add_input(outer, first_fixed);
    add_input(inner, first_fixed);
    add_input(outer, second_fixed);
    add_input(inner, second_fixed);
    add_input(first_fixed, second_fixed);
    for (int count = dice_.below(3); count > 0; --count) {
      const Side depth = any_fixed();
      const Side other = depth == first_fixed ? second_fixed : first_fixed;
      add_product(dice_.among({outer, inner}), depth, dice_.one_in(3) ? outer : other);
    }
    add_product(outer, any_fixed(), inner);
    along_ = product_of(find(outer, inner), find(inner, any_fixed()), inner);
    across_ = product_of(find(outer, inner), find(outer, any_fixed()), outer);
    scatters_ = dice_.one_in(2);
  }

  std::string run() {
    const Guarded sums = rig_.output(fp32, shape_of(along_));
    const Guarded scattered = rig_.output(int32, shape_of(across_));
    const Kernel kernel = jit([&](In a, In b, In c, In d, In e, Out along, InOut across) {
      trace({a, b, c, d, e}, along, across);
    });
    const auto with_arguments = [&](const auto& call) {
      return call(inputs_[0], inputs_[1], inputs_[2], inputs_[3], inputs_[4], sums, scattered);
    };
    const auto launch = [&] {
      with_arguments([&](const auto&... arguments) {
        const auto listed = [&] {
          try {
            return kernel.with(random_request()).candidates(arguments...);
          } catch (const UserError&) {
            return kernel.candidates(arguments...);
          }
        }();
        // Lowering is cheap beside NVRTC and the simulator, so more schedules get that far.
        const std::string story = story_;
        for (int left = 4;; --left) {
          const Schedule& schedule = listed[dice_.below(listed.size())].schedule;
          story_ = fmt::format("{} with \"{}\"", story, schedule.str());
          if (left == 0) return kernel.with(schedule)(arguments...);
          static_cast<void>(kernel.with(schedule).source(rig_.target, arguments...));
        }
      });
    };
    std::string fault;
    const std::string second = fault_of(
        [&] { fault = fault_of(launch, sums, [&](const Coordinates& at) { return value_at(along_, at); }); },
        scattered, [&](const Coordinates& at) { return (scatters_ ? value_at(across_, at) : 0) - 1; });
    if (fault.empty()) fault = second;
    return fault.empty() ? fault : story_ + ": " + fault;
  }

 private:
  Side any_fixed() { return dice_.among({first_fixed, second_fixed}); }
  [[nodiscard]] Shape shape_of(const Node& node) const { return {sizes_[node.rows], sizes_[node.columns]}; }
  [[nodiscard]] double value_at(const Node& node, const Coordinates& at) const {
    return node.values[(at[0] * sizes_[node.columns]) + at[1]];
  }
  /// The element at `place` along `side`, and at `other` along the node's other axis.
  [[nodiscard]] double value_at(const Node& node, Side side, int place, int other) const {
    return node.rows == side ? value_at(node, {place, other}) : value_at(node, {other, place});
  }

  /// Mostly the newest node with these axes, or -1.
  int find(Side one, Side other) {
    int found = -1;
    for (std::size_t i = 0; i < nodes_.size(); ++i)
      if (nodes_[i].has(one) && nodes_[i].has(other) && (found < 0 || !dice_.one_in(4)))
        found = static_cast<int>(i);
    return found;
  }

  void add_input(Side rows, Side columns) {
    Node node{rows, columns};
    inputs_.push_back(rig_.input(dtype_, shape_of(node), {.dense = dice_.one_in(4) ? 0 : 1}));
    const HostArray host = inputs_.back().download();
    for (int i = 0; i < sizes_[rows]; ++i)
      for (int j = 0; j < sizes_[columns]; ++j) node.values.push_back(host(i, j));
    nodes_.push_back(std::move(node));
  }

  Node product_of(int left, int right, Side depth) {
    const Node& a = nodes_[left];
    const Node& b = nodes_[right];
    Node node{
        .rows = a.beside(depth), .columns = b.beside(depth), .left = left, .right = right, .depth = depth};
    for (int i = 0; i < sizes_[node.rows]; ++i) {
      for (int j = 0; j < sizes_[node.columns]; ++j) {
        double& sum = node.values.emplace_back();
        for (int k = 0; k < sizes_[depth]; ++k) sum += value_at(a, depth, k, i) * value_at(b, depth, k, j);
      }
    }
    story_ += fmt::format(", {}*{}", left, right);
    return node;
  }

  void add_product(Side rows, Side depth, Side columns) {
    if (rows == columns) return;
    if (dice_.one_in(3)) std::swap(rows, columns);
    Node node = product_of(find(rows, depth), find(depth, columns), depth);
    node.addend = dice_.one_in(3) ? find(rows, columns) : -1;
    node.centred = columns >= first_fixed && dice_.one_in(2);
    story_ += fmt::format("+{}{}", node.addend, node.centred ? " centred" : "");
    for (int i = 0; i < sizes_[rows]; ++i) {
      const std::span row(&node.values[static_cast<std::size_t>(i) * sizes_[columns]], sizes_[columns]);
      for (int j = 0; j < sizes_[columns]; ++j) {
        if (node.addend >= 0) row[j] += value_at(nodes_[node.addend], rows, i, j);
        row[j] = std::clamp(row[j], -limit, limit);
      }
      const double top = node.centred ? std::ranges::max(row) : 0;
      for (double& value : row) value -= top;
    }
    nodes_.push_back(std::move(node));
  }

  void trace(const std::vector<In>& views, Out along, InOut across) const {
    const Axis d = axis(sizes_[first_fixed], "d");
    const Axis e = axis(sizes_[second_fixed], "e");
    for (auto m : tiles(views[0].size(0))) {
      const Axis& kept = along_.columns == first_fixed ? d : e;
      Tile sum = zeros({m, kept}, fp32);
      for (auto n : loop(views[1].size(0), "n")) {
        const std::array<Axis, 4> axes{m, n, d, e};
        std::vector<Tile> made;
        const auto facing = [&](int index, Side rows) {
          return nodes_[index].rows == rows ? made[index] : transpose(made[index]);
        };
        const auto multiply = [&](const Node& node, const Tile& start) {
          return mma(facing(node.left, node.rows), facing(node.right, node.depth), start);
        };
        const auto fresh = [&](const Node& node) {
          return multiply(node, zeros({axes[node.rows], axes[node.columns]}, fp32));
        };
        for (const Node& node : nodes_) {
          if (node.left < 0) {
            made.push_back(views[made.size()](axes[node.rows], axes[node.columns]));
            continue;
          }
          Tile x = fresh(node);
          if (node.addend >= 0) x = x + facing(node.addend, node.rows);
          x = min(max(x, -limit), limit);
          made.push_back(cast(node.centred ? x - max(x, axes[node.columns]) : x, dtype_));
        }
        sum = multiply(along_, sum);
        if (scatters_) across(n, axes[across_.columns]).atomic_add(fresh(across_));
      }
      along(m, kept) = sum;
    }
  }

  std::string random_request() {
    std::string request = fmt::format("sms={}", dice_.among({1, 3, 4}));
    const auto sometimes = [&](const char* key, std::initializer_list<const char*> values) {
      if (dice_.one_in(5)) request += fmt::format(" {}={}", key, dice_.among(values));
    };
    sometimes("warps", {"4", "8", "12"});
    sometimes("mma", {"sync", "wgmma"});
    sometimes("specialize", {"on", "off"});
    sometimes("swap", {"on", "off"});
    sometimes("swap.1", {"on", "off"});
    sometimes("swap.2", {"on", "off"});
    sometimes("mma.2", {"sync"});
    sometimes("hoist", {"off"});
    sometimes("stages.n", {"1", "2", "3"});
    return request;
  }

  static constexpr double limit = 5;

  Dice dice_;
  Rig rig_;
  std::array<int, 4> sizes_;
  DType dtype_;
  std::string story_;
  std::vector<Guarded> inputs_;
  std::vector<Node> nodes_;
  Node along_;
  Node across_;
  bool scatters_ = false;
};

void two_products(In q, In k, In v, Out o) {
  const Axis d = axis(64, "d");
  const Axis e = axis(64, "e");
  for (auto m : tiles(q.size(0))) {
    Tile acc = zeros({m, e}, fp32);
    for (auto n : loop(k.size(0))) acc = mma(cast(mma(q(m, d), transpose(k(n, d))), bf16), v(n, e), acc);
    o(m, e) = acc;
  }
}

TEST_CASE("a listed schedule is accepted when it is given back") {
  Rig rig(Target::sm_90a);
  const Guarded x = rig.output(bf16, {128, 64});
  const Kernel kernel = jit(two_products);
  for (const char* swaps : {"swap=on swap.2=off", "swap=off swap.2=on", "swap=on swap.1=off swap.2=off"}) {
    CAPTURE(swaps);
    for (const Estimate& one : kernel.with("tile=64x64 warps=4").with(swaps).candidates(x, x, x, x))
      CHECK(kernel.with(one.schedule).candidates(x, x, x, x).front().schedule == one.schedule);
  }
}

TEST_CASE("every listed schedule of a random kernel with several MMAs compiles and is exact") {
  check_cases(14, 600, [](std::size_t number) { return Network(number).run(); });
}

}  // namespace
}  // namespace kiln::test
