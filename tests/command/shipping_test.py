"""The kiln command on users' files, and `build`, `cache` and `doctor`.

Usage: shipping_test.py KILN PRETEND_GPU [TEST...]
"""

import os
import re
import subprocess
import sys
import tempfile
import unittest
import xml.etree.ElementTree as ElementTree
from pathlib import Path
from typing import Any

import numpy as np

KILN, PRETEND_GPU = sys.argv[1:3]
ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = str(ROOT / "dsl_examples/02_bias_silu.cpp")

FUNCTIONS = r"""
// void commented(In x, Out y) {}
#if 0
void disabled(In x, Out y) {}
#endif
const char* text = R"(" void quoted(In x, Out y) {)";
const char brace = '{';
const int thousand = 1'000;
void helper(kiln::In x, int count) {}
struct Host { void method(kiln::In x, kiln::Out y) {} };
namespace outer::inner { namespace {
static void gather(const kiln::In& table, kiln::In rows, kiln::Out y) {
  for (auto [m, n] : tiles(y)) y(m, n) = table(rows(m), n);
}
} }
using namespace kiln;
void fill(Out y, Scalar) { for (auto i : tiles(y.size(0))) y(i) = thousand; }
"""

ODD_NAMES = r"""
const auto odd = kiln::jit([](kiln::In x, kiln::Out y, kiln::Scalar) {
  for (auto i : tiles(y.size(0))) y(i) = x(i);
}, "a*/b(int[N], \"%s?\?/\\[N], workspace=1)").with("warps=2");
"""

SEVERAL = r"""
#include "shift.h"
template <int A, int B> Kernel make() { return jit(shift, "first(x, y, by, scale)"); }
constexpr int two = 2;
const Kernel first = make<1, two>(), second = jit([](In x, Out y) {
  const int a = 1, b = 2;
  for (auto i : tiles(y.size(0))) y(i) = x(i) && a < b;
}, "second(x, y)"), third{first.with("warps=2")};
"""

SHIFT = r"""
using namespace kiln;
inline void shift(In x, Out y, Scalar by, Scalar scale) {
  for (auto i : tiles(y.size(0))) y(i) = x(i + by) + 4 / scale;
}
"""


class ShippingTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = os.environ | {"KILN_RECORDS": str(self.folder / "records.json")}
        self.environment.pop("KILN_DEVICE", None)

    def kiln(self, *arguments: str, status: Any = 0, **variables: str) -> str:
        result = subprocess.run(
            [KILN, *arguments],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout + result.stderr

    def test_an_example_runs_emits_tunes_and_is_timed_as_it_is(self) -> None:
        random = np.random.default_rng(1)
        a, b, bias = (random.integers(-2, 3, shape) for shape in ((20, 32), (32, 24), (24,)))
        for name, array in {"a": a, "b": b, "bias": bias}.items():
            np.save(self.folder / name, array)
        inputs = ("--in", "a=a.npy", "--in", "b=b.npy", "--in", "bias=bias.npy")
        self.kiln("run", EXAMPLE, "dtype=fp16", "c.dtype=fp32", *inputs, "--out", "c=c.npy")
        c, total = np.load(self.folder / "c.npy"), a @ b + bias
        np.testing.assert_allclose(c, total / (1 + np.exp(-total)), rtol=1e-5, atol=1e-6)
        self.assertIn("// 02_bias_silu.cpp:12", self.kiln("emit", EXAMPLE, "128x128x128"))
        pretend = {"LD_PRELOAD": PRETEND_GPU}
        self.kiln("tune", EXAMPLE, "128x128x128", "--space", "group=7", **pretend)
        self.assertIn("group=7", self.kiln("run", EXAMPLE, "128x128x128", **pretend))
        self.assertIn("2.00 us", self.kiln("bench", EXAMPLE, "128x128x128", "--model", **pretend))
        self.assertRegex(self.kiln("build", EXAMPLE, "-o", "out", "--target", "sm_90a"), "sm_90a.1 .*group=7")

    def test_a_file_that_registers_a_family_keeps_its_options_and_its_reference(self) -> None:
        kernel = "compiler/kernels/layer_norm.cpp"
        source = (ROOT / "compiler/stock/layer_norm.cpp").read_text()
        source = source.replace(f'#include "{kernel}"', (ROOT / kernel).read_text())
        (self.folder / "-my norm.cpp").write_text(source.replace('"layer_norm(', '"my_norm('))
        shown = self.kiln("run", "./-my norm.cpp", "rows=3", "cols=40", "dtype=fp32", "--check")
        self.assertIn("ran my_norm(x: fp32[3,40]", shown)
        self.assertIn("right in all 120 elements", shown)

    def test_a_copy_of_a_stock_kernel_runs_unchanged_and_gives_the_same_result(self) -> None:
        (self.folder / "copy.cpp").write_text((ROOT / "compiler/kernels/softmax.cpp").read_text())
        np.save(self.folder / "x.npy", np.random.default_rng(1).normal(size=(3, 40)))
        self.kiln("run", "copy.cpp", "y=3x40", "--in", "x=x.npy", "--out", "y=copy.npy")
        self.kiln("run", "softmax", "--in", "x=x.npy", "--out", "y=stock.npy")
        np.testing.assert_array_equal(np.load(self.folder / "copy.npy"), np.load(self.folder / "stock.npy"))

    def test_each_stock_kernel_is_planned_with_the_settings_in_its_first_comment(self) -> None:
        sources = {path.stem: path.read_text() for path in (ROOT / "compiler/kernels").glob("*.cpp")}
        self.assertGreaterEqual(len(sources), 21)
        shared = (ROOT / "compiler/kernels/online_softmax.h").read_text().replace("#pragma once", "")
        sources = {
            name: text.replace('#include "online_softmax.h"', shared) for name, text in sources.items()
        }
        # One file for all of them needs the host's compiler only once.
        includes = {line for text in sources.values() for line in re.findall(r"#include <.*>\n", text)}
        spaces = (f"namespace of_{name} {{\n{text}}}\n" for name, text in sources.items())
        (self.folder / "all.cpp").write_text("".join([*sorted(includes), *spaces]))
        for name, text in sources.items():
            with self.subTest(name):
                command = text.replace("\\\n//", "").splitlines()[1].split()
                self.assertEqual(command[:4], ["//", "kiln", "run", f"{name}.cpp"])
                self.assertIn("warps=", self.kiln("emit", f"all.cpp:{name}", *command[4:], "--as=schedules"))

    def test_plain_functions_are_found_and_take_their_sizes_from_the_command_line(self) -> None:
        (self.folder / "plain.cpp").write_text(FUNCTIONS)
        self.assertEqual(
            self.kiln("list", "plain.cpp").splitlines()[::2], ["gather(table, rows, y)", "fill(y, arg1)"]
        )
        self.assertIn("has the kernels gather, fill; name one", self.kiln("run", "plain.cpp", status=2))
        self.assertIn("as in table=512x256", self.kiln("run", "plain.cpp:gather", status=2))
        table = np.arange(40.0).reshape(5, 8)
        np.save(self.folder / "table.npy", table)
        np.save(self.folder / "rows.npy", [4, 0])
        files = ("--in", "table=table.npy", "--in", "rows=rows.npy", "--out", "y=y.npy")
        self.kiln("run", "plain.cpp:gather", "rows.dtype=int32", "y=2x8", *files)
        np.testing.assert_array_equal(np.load(self.folder / "y.npy"), table[[4, 0]])

    def write_several(self) -> None:
        (self.folder / "several.CPP").write_text(SEVERAL)
        (self.folder / "shift.h").write_text(SHIFT)

    def test_one_declaration_may_define_several_kernels(self) -> None:
        self.write_several()
        self.assertIn("kernels first, second, third; name one", self.kiln("run", "several.CPP", status=2))
        self.assertIn("y: bool[4]", self.kiln("run", "several.CPP:second", "x=4", "y=4", "dtype=boolean"))

    def test_a_whole_number_is_an_integer_where_a_float_will_not_do(self) -> None:
        self.write_several()
        run = ("run", "several.CPP:first", "y=2", "--in", "x=x.NPY", "--out", "y=y.npy")
        for dtype, first, expected in (("fp32", 0, [1.5, 2.5]), ("int32", 2**24, [2**24 + 1, 2**24 + 2])):
            with (self.folder / "x.NPY").open("wb") as file:
                np.save(file, first + np.arange(3))
            self.kiln(*run, f"dtype={dtype}", "by=1", "scale=8")
            self.assertEqual(np.load(self.folder / "y.npy").tolist(), expected)
        self.assertIn("must be an integer", self.kiln(*run, "by=1.0", "scale=8", status=2))

    def test_no_output_replaces_the_kernels_file_or_its_header(self) -> None:
        self.write_several()
        (self.folder / "link.npy").symlink_to("several.CPP")
        (self.folder / "second.sm_90a.cu").hardlink_to(self.folder / "shift.h")
        before = {path: path.read_text() for path in self.folder.iterdir()}
        for command, *options in (
            ("emit", "-o", "several.CPP"),
            ("emit", "-o", str(self.folder / "shift.h")),
            ("run", "--out", "y=link.npy"),
            ("run", "--timeline", "./several.CPP"),
            ("build", "--target", "sm_90a", "-o", "."),
            ("build", "-o", "new", "--depfile", "new/../several.CPP"),
            ("bench", "--csv", "several.CPP"),
        ):
            with self.subTest(options):
                shown = self.kiln(command, "several.CPP:second", "x=4", "y=4", *options, status=2)
                self.assertIn("would replace", shown)
        self.assertEqual({path: path.read_text() for path in self.folder.iterdir()}, before)

    def test_a_faulty_file_is_refused_with_its_cause(self) -> None:
        for source, cause in (
            ("\nvoid f(kiln::Out y) { undeclared; }", "faulty.cpp:2:"),
            ('#include "absent.h"', "absent.h"),
            ("int main() {}", "faulty.cpp has no kernel"),
            ('auto k = kiln::jit([](kiln::Out) {}, "k(a, b)");', "declares 2 parameters"),
        ):
            with self.subTest(cause):
                (self.folder / "faulty.cpp").write_text(source)
                self.assertIn(cause, self.kiln("run", "faulty.cpp", status=2))
        self.assertIn("KILN_CXX is 'absent'", self.kiln("run", "faulty.cpp", status=2, KILN_CXX="absent"))

    def test_any_name_stays_text_in_a_built_launcher(self) -> None:
        (self.folder / "odd.cpp").write_text(ODD_NAMES)
        self.assertIn("give one with --name", self.kiln("build", "odd.cpp", "-o", "out", status=2))
        self.assertIn("warps=2", self.kiln("build", "odd.cpp", "N=100", "-o", "out", "--name", "check"))
        strict = ("-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only")
        subprocess.run(["cc", "-std=c11", *strict, self.folder / "out/check.c"], check=True)
        subprocess.run(["c++", *strict, "-x", "c++", self.folder / "out/check.h"], check=True)

    def test_a_refused_build_writes_nothing(self) -> None:
        (self.folder / "softmax.h").write_text("precious")
        for arguments, cause in (
            (("softmax",), "softmax.h is there already"),
            (("gemm", "--target", "sm_90a,sm_70"), "unknown target 'sm_70'"),
            (("gemm", "--target", "sm_90a,sm_110a", "--schedule", "mma=wgmma"), "sm_110a"),
            (("gemm", "--records", "absent.json"), "no tuning records at absent.json"),
        ):
            with self.subTest(cause):
                self.assertIn(cause, self.kiln("build", *arguments, "-o", ".", status=2))
        self.assertEqual([path.read_text() for path in self.folder.iterdir()], ["precious"])

    def test_what_is_past_a_limit_is_refused_before_it_is_read(self) -> None:
        for name, size, arguments in (
            ("huge.cpp", 2**24, ("run", "huge.cpp")),
            ("huge.npy", 2**34, ("run", "gemm", "--in", "a=huge.npy")),
            ("huge.ptx", 2**28, ("sim", "huge.ptx", "--grid", "1", "--block", "1")),
            ("huge.json", 2**26, ("build", "gemm", "--records", "huge.json", "-o", "out")),
        ):
            with self.subTest(name), (self.folder / name).open("w") as file:
                file.truncate(size + 1)
                self.assertIn(f"longer than the limit of {size} bytes", self.kiln(*arguments, status=2))
        self.assertIn("to 1048576", self.kiln("emit", "softmax", "--schedule", "tile=1x1048577", status=2))
        self.kiln("emit", "softmax", "--schedule", "tile=1048576x1048576", status=2)

    def test_npy_files_load_as_numpy_writes_them(self) -> None:
        x = np.arange(6).reshape(2, 3) % 2
        for version, dtype in (((1, 0), "?"), ((2, 0), ">u8"), ((3, 0), "<f2")):
            with self.subTest(version), (self.folder / "x.npy").open("wb") as file:
                np.lib.format.write_array(file, np.asfortranarray(x, dtype), version)
                file.flush()
                self.kiln("run", "softmax", "dtype=fp32", "--in", "x=x.npy", "--out", "y=y.npy")
                expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
                np.testing.assert_allclose(np.load(self.folder / "y.npy"), expected, rtol=1e-5)

    def test_the_cache_is_shown_and_cleared_and_other_files_stay(self) -> None:
        self.environment["KILN_CACHE_DIR"] = str(self.folder / "cache")
        self.kiln("emit", "softmax", "--as", "ptx")
        self.assertIn("entries  1\n", self.kiln("cache"))
        others = {self.folder / "cache/records.json", self.folder / "cache/kernels/notes.txt"}
        for path in others:
            path.touch()
        self.assertIn("entries  0\nbytes    0\n", self.kiln("cache", "clear"))
        self.assertEqual({path for path in (self.folder / "cache").rglob("*") if path.is_file()}, others)
        self.assertIn("show or clear", self.kiln("cache", "empty", status=2))

    def test_doctor_says_what_to_do_about_each_missing_part(self) -> None:
        self.assertRegex(self.kiln("doctor"), r"(?s)NVRTC +13\.\d+, from .*a small GEMM is right")
        (self.folder / "records.json").write_text("{")
        absent = {"KILN_NVRTC": "absent.so", "KILN_CXX": "absent", "KILN_CACHE_DIR": "records.json/cache"}
        report = self.kiln("doctor", status=2, CUDA_VISIBLE_DEVICES="", **absent)
        for subject in ("driver", "NVRTC", r"C\+\+", "cache", "records"):
            self.assertRegex(report, rf"\n{subject} +PROBLEM: .*\n {{10}}\w")

    def test_a_profiler_finds_the_kernels_name_and_the_users_file(self) -> None:
        def cubin(lines: str) -> bytes:
            self.kiln("emit", EXAMPLE, "--as", "cubin", "-o", "k.cubin", KILN_LINES=lines)
            return (self.folder / "k.cubin").read_bytes()

        self.assertIn(b".text.linear\0", cubin("kernel"))
        self.assertIn(b"02_bias_silu.cpp\0", cubin("kernel"))
        self.assertNotIn(b"02_bias_silu.cpp\0", cubin("cuda"))
        self.assertIn("kernel, cuda or off", self.kiln("run", "softmax", status=2, KILN_LINES="all"))

    def test_the_chart_holds_kiln_against_the_fastest_peer(self) -> None:
        rows = [("kiln", 10), ("kiln stages=2", 1), ("slow", 40), ("<fast>", 15)]
        text = "".join(f"gemm 4096x4096x4096,{peer},{time}\n" for peer, time in rows)
        (self.folder / "times.csv").write_text("workload,peer,us\n# a note\n" + text)
        command = [sys.executable, str(ROOT / "tools/bench/chart.py"), "times.csv", "-o", "chart.svg"]
        subprocess.run(command, cwd=self.folder, check=True)
        self.assertIn(
            "1.50× <fast>", "".join(ElementTree.parse(self.folder / "chart.svg").getroot().itertext())
        )


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
