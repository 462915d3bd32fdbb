// The printer on IR that no pass made: what it prints must compile, and compute what the IR says.
#include <fmt/format.h>
#include <mlir/Parser/Parser.h>

#include <random>

#include "compiler/dialect/launch.h"
#include "compiler/emit/cuda.h"
#include "compiler/jit/nvrtc.h"
#include "kiln/simulator.h"
#include "tests/catch.h"

namespace kiln::compiler {
namespace {

constexpr int lanes = 32;

/// A kernel of one warp. Its body hands results to `put(%out, slot, value)`.
class Program {
 public:
  explicit Program(const std::string& body)
      : module_(mlir::parseSourceString<mlir::ModuleOp>(
            R"(!out = !thread.c<"long long*">
               thread.kernel "test" {
                 %out = thread.parameter "out" {kind = "pointer"} : !out
                 %lane = thread.expression "threadIdx.x"() : () -> i32
            )" + body +
                R"(
               } {summary = "", threads = 32 : i32, cluster = 1 : i32, sharedBytes = 0 : i32, launch = {},
                  features = array<i32>, prelude = [
                  "__device__ void put(long long* out, int slot, long long x) { out[slot * 32 + threadIdx.x] = x; }"]})",
            context_.get())) {
    REQUIRE(module_);
  }

  thread::KernelOp kernel() { return *module_->getOps<thread::KernelOp>().begin(); }

  std::vector<std::int64_t> run(int slots) {
    const CudaText cuda = print_cuda(kernel());
    INFO(cuda.source);
    const auto output =
        nvrtc::compile({.source = cuda.source, .architecture = "sm_90a", .entry = cuda.entry});
    std::vector<std::int64_t> results(slots * lanes);
    void* pointer = results.data();
    std::array<void*, 1> parameters{&pointer};
    const std::array memory{MemoryRange{"out", pointer, results.size() * sizeof(std::int64_t), true}};
    make_simulator()->load(output.binary)->launch({.block = {lanes, 1, 1}}, parameters, memory, nullptr);
    return results;
  }

 private:
  std::unique_ptr<mlir::MLIRContext> context_ = make_context();
  mlir::OwningOpRef<mlir::ModuleOp> module_;
};

/// Builds random integer expressions, and has MLIR's folders say what each gives in each lane.
class RandomMath {
 public:
  RandomMath(thread::KernelOp kernel, unsigned seed)
      : builder_(Builder::atBlockEnd(kernel.getLoc(), kernel.getBody())),
        out_(kernel.getBody()->front().getResult(0)),
        lane_(kernel.getBody()->back().getResult(0)),
        random_(seed) {}

  void add_result(std::vector<std::int64_t>& expected) {
    const Value slot = number(builder_.getI32Type(), std::ssize(expected) / lanes);
    const Value value = expression(builder_.getI32Type(), 4);
    thread::CallOp::create(builder_, Type(), "put", ValueRange{out_, slot, value});
    for (int lane = 0; lane < lanes; ++lane)
      expected.push_back(evaluate(value, lane).getValue().getSExtValue());
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  Value number(Type type, std::int64_t value) {
    return arith::ConstantIntOp::create(builder_, type, type.isInteger(1) ? -(value & 1) : value);
  }

  mlir::IntegerAttr evaluate(Value value, int lane) {
    if (value == lane_) return builder_.getI32IntegerAttr(lane);
    Operation* op = value.getDefiningOp();
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return llvm::cast<mlir::IntegerAttr>(constant.getValue());
    // On a copy with constant operands, so that no folder can rewrite the original.
    mlir::IRMapping constants;
    Block scratch;
    Builder folder(op->getLoc(), op->getContext());
    folder.setInsertionPointToEnd(&scratch);
    for (const Value operand : op->getOperands()) {
      constants.map(operand, arith::ConstantOp::create(folder, evaluate(operand, lane)));
    }
    SmallVector<Value> folded;
    REQUIRE(succeeded(folder.tryFold(folder.clone(*op, constants), folded)));
    return evaluate(folded.front(), lane);
  }

  Value binary(StringRef name, Value a, Value b) {
    return builder_.create(builder_.getLoc(), builder_.getStringAttr("arith." + name), {a, b}, a.getType())
        ->getResult(0);
  }

  /// Signed overflow has no meaning in C++, so sums and products take operands that are small.
  Value small(Type type, int depth) {
    const Value value = expression(type, depth);
    for (int lane = 0; lane < lanes; ++lane) {
      if (!evaluate(value, lane).getValue().isSignedIntN(15))
        return binary("remsi", value, number(type, 100));
    }
    return value;
  }

  Value expression(Type type, int depth) {
    const unsigned bits = type.getIntOrFloatBitWidth();
    if (depth == 0 || below(8) == 0) return bits == 32 && below(3) > 0 ? lane_ : number(type, below(60) - 25);
    const auto any = [&](std::initializer_list<StringRef> names) {
      return names.begin()[below(std::ssize(names))];
    };
    const Type other = builder_.getIntegerType(std::array{1, 8, 32, 32, 32, 64}[below(6)]);
    const Value a =
        below(3) == 0 && other != type ? expression(other, depth - 1) : expression(type, depth - 1);
    if (a.getType() != type) {
      if (bits == 1 && below(4) > 0) {
        return arith::CmpIOp::create(builder_, arith::CmpIPredicate(below(10)), a,
                                     expression(other, depth - 1));
      }
      if (other.getIntOrFloatBitWidth() > bits) return arith::TruncIOp::create(builder_, type, a);
      if (below(2) == 0) return arith::ExtSIOp::create(builder_, type, a);
      return arith::ExtUIOp::create(builder_, type, a);
    }
    switch (below(bits == 1 ? 2 : 7)) {
      case 0: {
        const Value condition = expression(builder_.getI1Type(), depth - 1);
        return arith::SelectOp::create(builder_, condition, a, expression(type, depth - 1));
      }
      case 1: {
        const StringRef name = any({"andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui"});
        return binary(name, a, expression(type, depth - 1));
      }
      case 2: return binary(any({"shrsi", "shrui", "shli"}), a, number(type, 3));
      case 3:
        return binary(any({"divsi", "remsi", "divui", "remui"}), a, number(type, depth % 2 == 0 ? 7 : -3));
      default: {
        const StringRef name = any({"addi", "subi", "muli"});
        const Value left = small(type, depth - 1);
        return binary(name, left, small(type, depth - 1));
      }
    }
  }

  Builder builder_;
  Value out_;
  Value lane_;
  std::mt19937 random_;
};

TEST_CASE("integer expressions keep their meaning in C++") {
  const unsigned programs = std::getenv("KILN_FULL") != nullptr ? 40 : 3;
  for (unsigned seed = 0; seed < programs; ++seed) {
    constexpr int slots = 150;
    Program program("");
    RandomMath math(program.kernel(), seed);
    std::vector<std::int64_t> expected;
    for (int slot = 0; slot < slots; ++slot) math.add_result(expected);
    const std::vector<std::int64_t> actual = program.run(slots);
    const auto wrong = std::ranges::mismatch(actual, expected).in1 - actual.begin();
    const std::string source = print_cuda(program.kernel()).source;
    const std::size_t line = std::min(source.find(fmt::format("put(out, {},", wrong / lanes)), source.size());
    INFO("seed " << seed << ", lane " << wrong % lanes << ": " << source.substr(line, 400));
    REQUIRE(wrong == std::ssize(actual));
  }
}

TEST_CASE("variables are read when the IR reads them, and carried values change all at once") {
  const auto results = Program(R"(
    %0 = arith.constant 0 : i32
    %1 = arith.constant 1 : i32
    %2 = arith.constant 2 : i32
    %v = thread.variable = %lane : i32 -> memref<i32>
    %old = thread.get %v[] : memref<i32> -> i32
    %twice = arith.muli %old, %2 : i32
    thread.set %v[] = %2 : memref<i32>, i32
    thread.call "put"(%out, %0, %twice) : (!out, i32, i32) -> ()
    %bound = thread.get %v[] : memref<i32> -> i32
    %trips = scf.for %i = %0 to %bound step %1 iter_args(%n = %0) -> i32 : i32 {
      thread.set %v[] = %0 : memref<i32>, i32
      %more = arith.addi %n, %1 : i32
      scf.yield %more : i32
    }
    thread.call "put"(%out, %1, %trips) : (!out, i32, i32) -> ()
    %f:3 = scf.while (%a = %0, %b = %1, %n = %lane) : (i32, i32, i32) -> (i32, i32, i32) {
      %go = arith.cmpi sgt, %n, %0 : i32
      %less = arith.subi %n, %1 : i32
      scf.condition(%go) %b, %a, %less : i32, i32, i32
    } do {
    ^body(%b: i32, %a: i32, %n: i32):
      %sum = arith.addi %a, %b : i32
      scf.yield %b, %sum, %n : i32, i32, i32
    }
    thread.call "put"(%out, %2, %f#1) : (!out, i32, i32) -> ()
  )")
                           .run(3);
  std::pair fibonacci{0, 1};
  for (int lane = 0; lane < lanes; ++lane) {
    CHECK(results[lane] == 2 * lane);
    CHECK(results[lanes + lane] == 2);
    CHECK(results[(2 * lanes) + lane] == fibonacci.first);
    fibonacci = {fibonacci.second, fibonacci.first + fibonacci.second};
  }
}

TEST_CASE("constants keep every bit") {
  const std::vector<std::uint32_t> floats{0x3dcccccd, 0x80000000, 0x00000001, 0x7f7fffff, 0x4b800000,
                                          0xff800000, 0x7fc00001, 0x501502f9, 0x3f7fffff};
  const std::vector<std::int64_t> integers{INT64_MIN, INT64_MAX, INT32_MIN, -1, 0x4000004000010000};
  std::string body;
  std::vector<std::int64_t> expected;
  const auto put = [&](std::int64_t value, const std::string& definition) {
    body += fmt::format(
        "%x{0} = {1}\n%s{0} = arith.constant {0} : i32\n"
        "thread.call \"put\"(%out, %s{0}, %x{0}) : (!out, i32, i64) -> ()\n",
        expected.size(), definition);
    expected.push_back(value);
  };
  for (const std::uint32_t bits : floats) {
    body += fmt::format("%f{0} = arith.constant {0:#x} : f32\n", bits);
    put(bits, fmt::format("thread.expression \"(long long)__float_as_uint($0)\"(%f{}) : (f32) -> i64", bits));
  }
  for (const std::int64_t value : integers) put(value, fmt::format("arith.constant {} : i64", value));
  const auto results = Program(body).run(static_cast<int>(expected.size()));
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(results[i * lanes] == expected[i]);
}

TEST_CASE("any text may name a kernel, a parameter, a value or a file") {
  for (const char* name :
       {"",   "max",  "int",  "WARP_SZ", "A7",     "threadIdx", "a*/b", "größe",         "行列",
        "2d", "put",  "main", "norm3df", "float4", "printf",    "NULL", "bf16",          "__shared__",
        "_",  "a\nb", "a\rb", "end\\",   "end\\ ", "\xff",      "\"",   "function_name", "out"}) {
    INFO(name);
    Program program(R"(%0 = arith.constant 0 : i32
                       %x = arith.maxsi %lane, %0 : i32
                       thread.comment "text"
                       thread.call "put"(%out, %0, %x) : (!out, i32, i32) -> ())");
    thread::KernelOp kernel = program.kernel();
    const auto text = StringAttr::get(kernel.getContext(), name);
    kernel.walk([&](Operation* op) {
      op->setLoc(mlir::NameLoc::get(text, mlir::FileLineColLoc::get(text, 7, 0)));
      if (op->hasAttr("title")) op->setAttr("title", text);
      if (isa<thread::CommentOp>(op)) op->setAttr("text", text);
    });
    kernel.setSummaryAttr(text);
    CHECK(program.run(1).back() == lanes - 1);
  }
}

TEST_CASE("a launch description survives as attributes") {
  using enum Formula::Op;
  const Formula tiles{
      {{size, 2, 1}, {constant, -127}, {subtract}, {resident}, {minimum}, {integer, 3}, {remainder}}};
  const auto same = [](const Formula& a, const Formula& b) {
    return std::ranges::equal(a.steps, b.steps, [](const auto& x, const auto& y) {
      return x.op == y.op && x.value == y.value && x.dimension == y.dimension;
    });
  };
  Program program(R"(%map = thread.parameter "map" {} : !thread.c<"TensorMap">)");
  thread::KernelOp kernel = program.kernel();
  auto* context = kernel.getContext();
  kernel.setLaunchAttr(encode(context, LaunchDescription{.dependent = true,
                                                         .sms = 20,
                                                         .clusters = tiles,
                                                         .requirements = {{tiles, {}, "{} and {}"}},
                                                         .in_place = {{2, 0}}}));
  kernel.getBody()->back().setAttr("source",
                                   encode(context, TensorMapDescription{1, {{{}, tiles, 64}}, 128}));

  const LaunchDescription launch = launch_of(kernel);
  CHECK((launch.threads == lanes && launch.dependent && launch.sms == 20 && same(launch.clusters, tiles)));
  CHECK((same(launch.requirements.at(0).left, tiles) && launch.requirements[0].message == "{} and {}"));
  CHECK(launch.in_place == std::vector{std::pair(2, 0)});
  CHECK(launch.parameters.at(1).kind == KernelParameter::Kind::tensor_map);
  const TensorMapDescription& map = launch.tensor_maps.at(launch.parameters[1].index);
  CHECK((map.argument == 1 && map.swizzle_bytes == 128 && map.dimensions.at(0).box == 64));
  CHECK(same(map.dimensions[0].stride, tiles));
}

}  // namespace
}  // namespace kiln::compiler
