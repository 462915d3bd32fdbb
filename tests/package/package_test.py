"""Kiln from outside its checkout. Usage: package_test.py BUILD_FOLDER [TEST...]

SourceTest builds all of Kiln twice more, from what git has committed, so only `tools/check --full` runs it.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv[1]).resolve()
MOST_BYTES = 40_000_000
CLANG = {"CC": "clang-22", "CXX": "clang++-22", "CMAKE_CXX_COMPILER_LAUNCHER": "ccache"}

# Definitions that Kiln's own LLVM and protobuf would call, if the host's could replace them.
HOST_LIBRARIES = """
#include <cstdlib>
extern "C" {
void _ZN4llvm15allocate_bufferEmm() { std::abort(); }
void _ZN4llvm15SmallVectorBaseIjE8grow_podEPvmm() { std::abort(); }
void _ZN4mlir11MLIRContextC1ENS0_9ThreadingE() { std::abort(); }
}
"""

MODEL = """
#include <kiln/graph.h>

#include <iostream>
using namespace kiln;

int main() {
  graph::Graph layer;
  const graph::Value w = layer.constant(Array::full(fp16, {64, 32}, 0.25).download().tensor());
  layer.output("y", relu(matmul(layer.input("x", fp16, {3, 64}), w)));
  const Array y = graph::Model(layer)({{"x", Array::full(fp16, {3, 64}, 0.5)}}).at("y");
  std::cout << compare(y.download(), [](const Coordinates&) { return 8.0; }, 0) << std::endl;
}
"""

# The example's program on the tests' driver, which runs no kernel.
MOCKED_DECODE = """
add_executable(mocked main.c)
target_compile_options(mocked PRIVATE -std=c11 -Wall -Wextra -Wpedantic -Werror)
target_include_directories(mocked SYSTEM PRIVATE "{headers}")
target_link_libraries(mocked PRIVATE cache "{build}/tests/mocks/libcuda.so")
"""


class Outside(unittest.TestCase):
    folder: Path
    prefix_of_folder = "kiln-"

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix=cls.prefix_of_folder)))

    @classmethod
    def call(cls, *command: str | Path, status: Any = 0, **variables: str) -> str:
        environment = {k: v for k, v in os.environ.items() if k not in ("LD_LIBRARY_PATH", "PYTHONPATH")}
        result = subprocess.run(
            command, cwd=cls.folder, env=environment | variables, capture_output=True, text=True
        )
        output = result.stdout + result.stderr
        if result.returncode != status:
            raise AssertionError(f"{command} gave status {result.returncode}:\n{output[-6000:]}")
        return output

    def copy(self, example: str) -> Path:
        return shutil.copytree(ROOT / "dsl_examples" / example, self.folder / self.id())

    def build(self, source: Path, *options: str, **variables: str) -> Path:
        self.call("cmake", "-S", source, "-B", source / "build", "-G", "Ninja", *options, **variables)
        self.call("cmake", "--build", source / "build", "--parallel", str(os.cpu_count()))
        return source / "build"

    def run_kernel_and_model(self, source: Path, *options: str, **variables: str) -> None:
        """Builds a copy of the CMake example with a second program beside it, and runs both."""
        (source / "model.cpp").write_text(MODEL)
        with (source / "CMakeLists.txt").open("a") as lists:
            lists.write("add_executable(model model.cpp)\ntarget_link_libraries(model PRIVATE Kiln::kiln)\n")
        build = self.build(source, *options, **variables)
        self.assertIn("right in all 7200 elements", self.call(build / "engine"))
        self.assertIn("right in all 96 elements", self.call(build / "model"))


class PackageTest(Outside):
    prefix: Path
    prefix_of_folder = "kiln with spaces "

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", cls.folder / "packages")
        (tarball,) = cls.folder.glob("packages/*.tar.gz")
        cls.call("tar", "xf", tarball)
        shutil.rmtree(cls.folder / "packages/_CPack_Packages")
        (cls.prefix,) = cls.folder.glob("kiln-*")

    def test_both_packages_are_small_and_hold_the_same_files(self) -> None:
        (deb,) = self.folder.glob("packages/*.deb")
        self.call("dpkg-deb", "-x", deb, "deb")
        usr = self.folder / "deb/usr"
        files = [{path.relative_to(top) for path in top.rglob("*")} for top in (usr, self.prefix)]
        self.assertEqual(*files)
        self.assertLess(sum((usr / path).stat().st_size for path in files[0]), MOST_BYTES)
        self.assertNotRegex(self.call("dpkg-deb", "-f", deb, "Depends"), "llvm|mlir|fmt|protobuf")
        kernel = ROOT / "dsl_examples/ahead_of_time/linear.cpp"
        self.assertIn("ran linear(", self.call(usr / "bin/kiln", "run", kernel, "64x64x64"))

    def test_the_library_needs_no_mlir_and_exports_only_kiln(self) -> None:
        library = self.prefix / "lib/libkiln.so"
        needed = self.call("ldd", library, self.prefix / "bin/kiln")
        self.assertNotRegex(needed, f"LLVM|MLIR|cuda|nvrtc|not found|{BUILD}")
        symbols = self.call("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
        self.assertGreater(len(symbols), 100)
        self.assertEqual([name for name in symbols if "4kiln" not in name[:10]], [])

    def test_find_package_runs_a_kernel_and_a_model_in_a_host_with_its_own_llvm(self) -> None:
        source = self.copy("cmake")
        with (source / "main.cpp").open("a") as main:
            main.write(HOST_LIBRARIES)
        self.run_kernel_and_model(
            source, f"-DCMAKE_PREFIX_PATH={self.prefix}", "-DCMAKE_EXE_LINKER_FLAGS=-rdynamic"
        )

    def test_a_kernel_cross_builds_for_thor_and_is_rebuilt_when_its_header_changes(self) -> None:
        source = self.copy("ahead_of_time")
        (source / "extra.h").touch()
        with (source / "linear.cpp").open("a") as kernel:
            kernel.write('#include "extra.h"\n')
        toolchain = f"--toolchain={ROOT}/tools/cmake/aarch64.cmake"
        build = self.build(source, f"-DKiln_DIR={self.prefix}/lib/cmake/Kiln", toolchain)
        self.assertIn("tcgen05.mma", (build / "linear.kiln/linear.sm_110a.ptx").read_text())
        self.call(
            *("aarch64-linux-gnu-gcc", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-std=c11", "-o", "thor"),
            *(f"-I{build}/linear.kiln", ROOT / "tests/package/no_driver.c", build / "linear.kiln/linear.c"),
        )
        message = self.call("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "thor")
        self.assertIn("linear: the NVIDIA driver could not be loaded", message)
        self.assertIn("no work to do", self.call("ninja", "-C", build, "-n"))
        (source / "extra.h").write_text("// changed\n")
        self.assertIn("Building the kernel linear", self.call("ninja", "-C", build, "-n"))

    def test_the_ahead_of_time_example_runs_without_kiln(self) -> None:
        engine = self.build(self.copy("ahead_of_time"), f"-DCMAKE_PREFIX_PATH={self.prefix}") / "engine"
        if not engine.exists():
            self.skipTest("its main.c needs a CUDA toolkit")
        self.assertNotRegex(self.call("ldd", engine), "libkiln|nvrtc")
        if "target sm_90a" not in self.call(self.prefix / "bin/kiln", "doctor"):
            self.skipTest("it is built, but running it needs a Hopper GPU")
        self.assertIn("0 of 79200 elements are wrong", self.call(engine))

    def test_the_engines_library_needs_no_compiler_and_exports_only_its_c_functions(self) -> None:
        library = self.prefix / "lib/libkiln_engine.so"
        needed = self.call("ldd", library)
        self.assertNotRegex(needed, f"LLVM|MLIR|cuda|nvrtc|protobuf|onnx|libkiln|not found|{BUILD}")
        self.assertNotRegex(library.read_bytes(), b"mlir|nvrtc[A-Z]|protobuf")
        symbols = self.call("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
        self.assertIn("kiln_engine_run", symbols)
        self.assertEqual([name for name in symbols if not name.startswith("kiln_engine_")], [])

    def test_a_model_becomes_engines_for_a_c_program_and_is_rebuilt_when_it_changes(self) -> None:
        source = self.copy("engine")
        self.call(sys.executable, source / "model.py", source / "cache.onnx")
        cache = (BUILD / "CMakeCache.txt").read_text()
        (headers,) = re.findall("^KILN_CUDA_INCLUDE_DIR:.*=(.*)", cache, re.MULTILINE)
        with (source / "CMakeLists.txt").open("a") as lists:
            lists.write(MOCKED_DECODE.format(headers=headers, build=BUILD))
        build = self.build(source, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.assertNotRegex(self.call("ldd", build / "mocked"), r"libkiln\.so|nvrtc|protobuf")
        self.assertIn("scores is 2x64", self.call(build / "mocked", build / "cache.sm_90a.engine"))
        refusal = self.call(build / "mocked", build / "cache.sm_110a.engine", status=1)
        self.assertIn("built for sm_110a, but Mock H100 has compute capability 9.0", refusal)
        self.assertIn("no work to do", self.call("ninja", "-C", build, "-n"))
        (source / "cache.onnx").touch()
        self.assertIn("Building the model cache for sm_110a", self.call("ninja", "-C", build, "-n"))


class SourceTest(Outside):
    def test_fetch_content_runs_a_kernel_and_a_model(self) -> None:
        commit = self.call("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        options = (f"-DKILN_GIT_URL={ROOT.as_uri()}", f"-DKILN_GIT_TAG={commit}")
        wheel = next(ROOT.glob("build/venv/lib/*/site-packages/nvidia/cu13"), "")
        self.run_kernel_and_model(self.copy("cmake"), *options, CUDA_PATH=str(wheel), **CLANG)

    def test_pip_makes_a_wheel_from_a_git_url_that_passes_the_python_tests(self) -> None:
        self.call(sys.executable, "-m", "venv", "venv")
        pip, python = self.folder / "venv/bin/pip", self.folder / "venv/bin/python"
        # With its build folder where the checkout has it, ccache may know the objects.
        places = {"TMPDIR": str(self.folder), "CCACHE_BASEDIR": str(self.folder)}
        self.call(
            pip,
            "wheel",
            "--no-deps",
            "--config-settings=build-dir=build",
            f"git+{ROOT.as_uri()}",
            **places,
            **CLANG,
        )
        (wheel,) = self.folder.glob("kiln-*.whl")
        print(f"{wheel.name} has {wheel.stat().st_size} bytes")
        self.assertLess(wheel.stat().st_size, MOST_BYTES)
        self.call(pip, "install", wheel, "numpy", "onnx", "--constraint", ROOT / "tools/requirements.txt")
        self.assertRegex(self.call(self.folder / "venv/bin/kiln", "doctor"), "NVRTC .*/venv/.*nvidia/cu13")
        self.call(python, ROOT / "tests/python/python_test.py")


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], "-v", *sys.argv[2:]])
