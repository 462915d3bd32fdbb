#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "compiler/jit/records.h"
#include "compiler/tune/shortlist.h"
#include "runtime/files.h"
#include "tests/jit/scripted_compiler.h"

namespace kiln::test {
namespace {

const Tuning::Row& row(const Tuning& tuning, const std::string& schedule) {
  const auto found = std::ranges::find(tuning.rows, schedule, &Tuning::Row::schedule);
  REQUIRE(found != tuning.rows.end());
  return *found;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

TEST_CASE_METHOD(Script, "the fastest schedule wins, now and in a later process") {
  times = {{2, 40}, {3, 20}, {4, 10}};
  CHECK(kernel.schedule(a, b, c) == "stages=2");
  std::vector<std::string> phases;
  const Tuning tuning = kernel.tune(
      {.progress = [&](const std::string& phase, auto, auto) { phases.push_back(phase); }}, a, b, c);
  CHECK_THAT(tuning.str(),
             says("*     10.00  100.0%     200.0  stages=4\n      20.00   50.0%     110.0  stages=3\n"));
  CHECK(phases.front() == "compiling");
  CHECK(phases.back() == "timing");
  CHECK(kernel.schedule(a, b, c) == "stages=4");
  CHECK(make().schedule(a, b, c) == "stages=4");
  CHECK(make().with_records("").schedule(a, b, c) == "stages=2");
  CHECK(make().with("stages=3").schedule(a, b, c) == "stages=3");
  CHECK(make().schedule(a.slice(0, 0, 5), b, c.slice(0, 0, 5)) == "stages=2");
}

TEST_CASE_METHOD(Script, "a candidate that fails is shown as such, and never wins") {
  for (const int stages : {wrong_result, small_stack, refused_late, bad_cuda}) {
    estimates["stages=" + std::to_string(stages)] = 1;
    times[stages] = 1;
  }
  const Tuning tuning = kernel.tune(a, b, c);
  CHECK(tuning.chosen == "stages=2");
  CHECK(row(tuning, "stages=6").wrong);
  CHECK_THAT(row(tuning, "stages=7").failure, says("stack frame"));
  CHECK(row(tuning, "stages=9").failure == "does not compile: too much shared memory");
  CHECK_THAT(row(tuning, "stages=10").failure, says("does not compile"));
}

TEST_CASE_METHOD(Script, "a winner that is right at first, and wrong in some later runs, loses its place") {
  estimates["stages=11"] = 1;
  times[racy] = 1;
  const Tuning tuning = kernel.tune({.space = {"stages=11|2"}}, a, b, c);
  CHECK(tuning.chosen == "stages=2");
  CHECK(row(tuning, "stages=11").failure == "wrong: its result changes from run to run");
}

TEST_CASE_METHOD(Script, "the reference overrules a wrong majority") {
  Declaration declaration("product(a, b, c)");
  declaration.reference = [](const Element& e) { return product_at(e.tensors[0], e.tensors[1], e.at); };
  estimates = {{"stages=6 group=1", 1}, {"stages=6 group=2", 2}, {"stages=3 group=1", 3}};
  CHECK(make(declaration).tune(a, b, c).chosen == "stages=3 group=1");
  CHECK_THAT(message_of<HazardError>([&] { make(declaration).with("stages=6").tune(a, b, c); }),
             says("c(3, 0) is"));
  CHECK(make(declaration).with("stages=3").check(a, b, c));
  CHECK(make(declaration).with("stages=6").check(a, b, c).wrong == 1);
}

TEST_CASE_METHOD(Script, "tuning a kernel that accumulates leaves the user's tensors as they were") {
  const Array sums = Array::full(fp32, {6, 8}, 5);
  const Tuning tuning = jit([](In, In, InOut) {}).tune(a, b, sums);
  CHECK(std::ranges::count(tuning.rows, "", &Tuning::Row::failure) == 3);
  CHECK(sums.download().values() == std::vector<double>(48, 5));
}

TEST_CASE_METHOD(Script, "a user's space is tried as given, and an exhaustive one whole") {
  const Tuning own = kernel.tune({.space = {"stages=4|5", "stages=3"}}, a, b, c);
  CHECK(own.rows.size() == 3);
  CHECK(row(own, "stages=5").failure == "refused: no schedule has stages=5");

  estimates = {{"stages=3", 1000}};
  times[3] = 1;
  for (int group = 1; group <= 40; ++group) estimates["stages=2 group=" + std::to_string(group)] = group;
  CHECK(kernel.tune(a, b, c).rows.size() == 12 + 4);
  const Tuning all = kernel.tune({.exhaustive = true}, a, b, c);
  CHECK(all.rows.size() == 41);
  CHECK(all.chosen == "stages=3");
}

TEST_CASE_METHOD(Script, "a neighbour of the winner can win, although the model ranks it last") {
  estimates = {{"tile=99 stages=3 warps=4", 1000}, {"tile=99 stages=2 warps=4", 1}};
  times[3] = 1;
  for (int tile = 1; tile <= 20; ++tile)
    estimates["tile=" + std::to_string(tile) + " stages=2 warps=8"] = 100 + tile;
  const Tuning tuning = kernel.tune(a, b, c);
  CHECK(tuning.rows.size() == 13);
  CHECK(tuning.chosen == "tile=99 stages=3 warps=4");
}

TEST_CASE_METHOD(Script, "a candidate that spills hands its place on") {
  estimates = {{"stages=7 warps=1", 1}, {"stages=2 warps=2", 2}, {"stages=3 warps=3 group=2", 3}};
  times[3] = 1;
  CHECK(kernel.tune({.candidates = 2}, a, b, c).chosen == "stages=3 group=2 warps=3");
}

TEST_CASE_METHOD(Script, "the winner is tried with other hints to L2, except those that are pinned") {
  estimates = {{"stages=2 prefetch=4 stream=on", 1}};
  CHECK(kernel.tune(a, b, c).rows.size() == 5);
  const Tuning pinned = kernel.with("prefetch=4").tune(a, b, c);
  REQUIRE(pinned.rows.size() == 2);
  CHECK(row(pinned, "stages=2 prefetch=4 stream=off").schedule != pinned.chosen);
}

TEST_CASE_METHOD(Script, "schedules close to the winner are tried without multicast, unless it is pinned") {
  estimates = {{"stages=2 cluster=2x1", 1}, {"stages=3 cluster=1x2", 2}, {"stages=4 cluster=2x1", 3}};
  times = {{2, 100}, {3, 101}, {4, 150}};
  const auto alone = [](const Tuning& tuning) {
    std::set<std::string> found;
    for (const Tuning::Row& one : tuning.rows)
      if (one.schedule.ends_with("cluster=1x1")) found.insert(one.schedule);
    return found;
  };
  CHECK(alone(kernel.tune(a, b, c)) == std::set<std::string>{"stages=2 cluster=1x1", "stages=3 cluster=1x1"});
  CHECK(alone(kernel.with("cluster=2x1").tune(a, b, c)).empty());
}

#ifdef KILN_MOCK_CUBLAS
TEST_CASE_METHOD(Script, "cuBLAS is a row for a GEMM, and wins only where it is allowed to") {
  Declaration declaration("product(a, b, c)");
  declaration.is_gemm = true;
  const Tuning tuning = make(declaration).tune(a, b, c);
  CHECK(tuning.rows.front().schedule == "cublas");
  CHECK(tuning.chosen == "stages=2");
  CHECK(make(declaration).tune({.allow_cublas = true}, a, b, c).chosen == "cublas");
  const Kernel later = make(declaration);
  later(a, b, c);
  CHECK(is_product(a));
  CHECK(later.statistics().lowerings.count == 0);
}
#endif

TEST_CASE("the shortlist has the model's best, a split, and other tiles before near twins") {
  std::vector<Estimate> ranked;
  for (int i = 1; i <= 20; ++i)
    ranked.push_back({Schedule::parse("tile=128 work=grid group=" + std::to_string(i)), 100.0 + i / 10.0});
  ranked.push_back({Schedule::parse("tile=64 work=grid"), 108});
  ranked.push_back({Schedule::parse("tile=128 work=streamk"), 150});
  ranked.push_back({Schedule::parse("tile=128 work=splitk:2"), 150});
  std::string taken;
  for (const Estimate& estimate : detail::shortlist(ranked, 4)) taken += estimate.schedule.str() + "; ";
  CHECK(taken ==
        "tile=128 work=grid group=1; tile=128 work=streamk; tile=64 work=grid; tile=128 work=grid group=2; ");
}

TEST_CASE("sizes within an eighth of each other may share a record") {
  const auto shape = [](const Shape& sizes) {
    return detail::shape_class({{{.tensor = Tensor::row_major(nullptr, bf16, sizes)}}});
  };
  CHECK(shape({0, 15, 17, 2560, 4000, 4097}) == "bf16[0,15,18,2560,4096,4608]");
}

TEST_CASE_METHOD(Script, "records read the same with CRLF, a byte-order mark or other spacing") {
  times[4] = 1;
  kernel.tune(a, b, c);
  const std::string saved = read_file(folder / "records.json");
  for (const std::string& text :
       {replaced(saved, "\n", "\r\n"), "\xEF\xBB\xBF" + saved, replaced(saved, "\n", "\t"),
        replaced(saved, "stages=4", " Stages = 4 "), replaced(saved, "] fp32[", "]\xC2\xA0 FP32 [")}) {
    write_file(folder / "records.json", text);
    CHECK(make().schedule(a, b, c) == "stages=4");
  }
}

TEST_CASE_METHOD(Script, "damaged or later records are named and left intact, and launches go on") {
  times[4] = 1;
  const std::string path = folder / "records.json";
  kernel.tune(a, b, c);
  const std::string saved = read_file(path);
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {saved.substr(0, saved.size() / 2), "it is damaged: parse error at line"},
           {replaced(saved, "records\": 1", "records\": 2"), "version 2, from a later Kiln"},
           {replaced(saved, "stages=4", "stages=four"), "record 1 is damaged: schedule: stages cannot be"},
           {std::string(100000, '['), "nested too deeply"},
           {"[1, 2]", "it is no such file"}}) {
    write_file(path, text);
    const std::string message = message_of([&] { make().tune(a, b, c); });
    CHECK_THAT(message, says(path) && says(cause));
    CHECK(make().schedule(a, b, c) == "stages=2");
    CHECK(read_file(path) == text);
  }
  write_file(path, replaced(saved, "stages=4", "stages=33"));
  CHECK(make().schedule(a, b, c) == "stages=2");
}

TEST_CASE("processes that write records at once lose none") {
  const TemporaryFolder folder;
  for (int process = 0; process < 4; ++process) {
    if (fork() != 0) continue;
    for (int i = 0; i < 25; ++i)
      detail::save_record(folder / "new/records.json",
                          {{.kernel = "a \"b\"\xff", .shape = std::to_string(process * 25 + i)}, "stages=2"});
    _exit(0);
  }
  for (int process = 0; process < 4; ++process) wait(nullptr);
  CHECK(detail::read_records(folder / "new/records.json").size() == 100);
  CHECK(detail::find_records(folder / "new/records.json", {.kernel = "a \"b\"\xff", .shape = "7"}).at("") ==
        "stages=2");
}

}  // namespace
}  // namespace kiln::test
