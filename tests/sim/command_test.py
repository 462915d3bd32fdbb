"""`kiln sim` as a user runs it. The first argument is the program."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

KILN = sys.argv.pop(1)
KERNELS = Path(__file__).parent / "kernels"
REVERSE = """
__global__ void reverse(float* x, float scale, int shift) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x] * scale + shift;
}
"""
TEMPLATE = """
#include "scale.h"
__constant__ int table[4];
struct Step { float* x; char shift; double unused; };
template <class T, int N> __global__ void step(Step s) { s.x[threadIdx.x] = T(N * SCALE) + table[s.shift]; }
"""
OBJECTS = """
struct Shape { virtual __device__ int sides() const = 0; };
struct Square : Shape { __device__ int sides() const override { return 4; } };
struct Disc : Shape { __device__ int sides() const override { return 1; } };
__global__ void count(float* x, int late) {
  Shape* volatile shape = threadIdx.x % 2 ? static_cast<Shape*>(new Square) : new Disc;
  if (late) free(shape);
  x[threadIdx.x] = shape->sides();
  if (!late) free(shape);
}
"""
MAP_BY_POINTER = """.version 8.3
.target sm_90
.address_size 64
.entry store(.param .u64 map) {
  .shared .align 128 .b8 box[16];
  .reg .b64 %map;
  ld.param.u64 %map, [map];
  st.shared.v4.f32 [box], {-1.0, -1.0, -1.0, -1.0};
  fence.proxy.async;
  fence.proxy.tensormap::generic.acquire.gpu [%map], 128;
  cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {4, 2}], [box];
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group 0;
}
"""
needs_nvcc = unittest.skipUnless(shutil.which("nvcc"), "nvcc is not on PATH")


class SimCommand(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "good.cu").write_text(REVERSE)
        (self.folder / "racy.cu").write_text(REVERSE.replace("__syncthreads();", ""))
        (self.folder / "cut.ptx").write_text(".version 9.0\n.target sm_90\n.entry k() {\n")
        (self.folder / "junk.npy").write_text("junk")
        np.save(self.folder / "x.npy", np.arange(64, dtype=np.float32).reshape(8, 8))

    def sim(self, words: str, status: int, file: Path | None = None, nvcc: bool = False) -> str:
        command = [KILN, "sim", *([str(file)] if file else []), *words.split()]
        environment = os.environ | {"KILN_NVCC": "nvcc" if nvcc else "absent"}
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr

    def test_saves_each_buffer_under_its_name(self) -> None:
        self.sim("good.cu --entry reverse --grid 1 --block 64 --smem 256 --save out x.npy 2 -3", 0)
        expected = np.arange(64, dtype=np.float32)[::-1].reshape(8, 8) * 2 - 3
        np.testing.assert_array_equal(np.load(self.folder / "out/x.npy"), expected)

    def test_a_hazard_gives_status_1_and_the_line(self) -> None:
        self.assertIn("CUDA line 6", self.sim("racy.cu --grid 1 --block 64 --smem 256 x.npy 2.0 0", 1))
        self.assertIn("`x.npy` (256 bytes)", self.sim("good.cu --grid 1 --block 65 --smem 512 x.npy 2 0", 1))

    def test_tensor_maps_feed_a_hand_written_gemm(self) -> None:
        # 0x4000 is 2 in bf16.
        np.save(self.folder / "a.npy", np.full((200, 72), 0x4000, np.uint16))
        np.save(self.folder / "c.npy", np.zeros((200, 200), np.float32))
        maps = "map:128x64:128:a.npy map:32x64:128:a.npy map:16x64:0:c.npy"
        launch = "--grid 4 --block 384 --smem 107520 --strict --seed 1 --save out"
        self.sim(f"{launch} {maps} 200 200 72", 0, KERNELS / "hopper_gemm.cu")
        np.testing.assert_array_equal(np.load(self.folder / "out/c.npy"), 4 * 72)

    def test_a_tensor_map_may_be_passed_by_pointer(self) -> None:
        (self.folder / "store.PTX").write_text(MAP_BY_POINTER, encoding="utf-8-sig")
        self.sim("store.PTX --grid 1 --block 1 --save out map:1x4:0:x.npy", 0)
        expected = np.load(self.folder / "x.npy")
        expected[2, 4:] = -1
        np.testing.assert_array_equal(np.load(self.folder / "out/x.npy"), expected)

    def test_a_template_takes_headers_macros_structs_and_constants(self) -> None:
        (self.folder / "step.CU").write_text(TEMPLATE)
        (self.folder / "include").mkdir()
        (self.folder / "include/scale.h").write_text("using Whole = int;")
        np.save(self.folder / "table.npy", np.array([0, 10, 20, 30], np.int32))
        launch = (
            "step.CU -I include -DSCALE=1.5 --grid 1 --block 64 --set table=table.npy struct:x.npy,s8:2,f64:0"
        )
        self.sim(f"{launch} --entry step<Whole,1+2> --save out", 0)
        np.testing.assert_array_equal(np.load(self.folder / "out/x.npy"), 24)
        self.assertIn("needs its arguments", self.sim(launch, 2))

    def test_a_report_quotes_the_header_that_holds_the_line(self) -> None:
        (self.folder / "outer.cu").write_text('#include "racy.cu"' + "\n" * 9)
        report = self.sim("outer.cu --grid 1 --block 64 --smem 256 x.npy 2.0 0", 1)
        self.assertIn("racy.cu:6: x[threadIdx.x] = tile[", report)

    def test_virtual_calls_and_the_heap_run_and_are_checked(self) -> None:
        (self.folder / "objects.cu").write_text(OBJECTS)
        self.sim("objects.cu --grid 1 --block 64 --save out x.npy 0", 0)
        np.testing.assert_array_equal(np.load(self.folder / "out/x.npy").ravel(), [1, 4] * 32)
        self.assertIn("out-of-bounds", self.sim("objects.cu --grid 1 --block 64 x.npy 1", 1))

    @needs_nvcc
    def test_a_whole_program_with_cooperative_groups_runs_its_kernel(self) -> None:
        x = np.arange(40 * 128, dtype=np.float32)
        np.save(self.folder / "x.npy", x)
        np.save(self.folder / "partial.npy", np.zeros(80, np.float32))
        launch = "--grid 40 --block 128 --sms 4 x.npy partial.npy"
        self.sim(f"{launch} --save out", 0, KERNELS / "groups.cu", nvcc=True)
        expected = np.roll(x.reshape(40, 2, 64).sum(2)[:, 0], -1).repeat(128)
        np.testing.assert_array_equal(np.load(self.folder / "out/x.npy"), expected)
        report = self.sim(
            f"{launch} -D RACY --entry sums::rotate<float,32>", 1, KERNELS / "groups.cu", nvcc=True
        )
        self.assertIn("sums::rotate<float, 32u>: race in global memory", report)

    @needs_nvcc
    def test_wmma_is_exact_in_every_type(self) -> None:
        a, b = np.random.default_rng(1).integers(-3, 4, (2, 32, 32)).astype(np.float32)
        for name, array in {"a": a, "b": b, "d": np.full((6, 32, 32), np.nan, np.float32)}.items():
            np.save(self.folder / name, array)
        self.sim("--grid 1 --block 32 --save out a.npy b.npy d.npy", 0, KERNELS / "wmma.cu", nvcc=True)
        np.testing.assert_array_equal(np.load(self.folder / "out/d.npy"), [a @ b + 1] * 6)

    @needs_nvcc
    def test_paths_and_macros_reach_nvcc_as_text(self) -> None:
        source = self.folder / "a $b, `c`.cu"
        source.write_text("__global__ void k(float* x) { *x = sizeof(TEXT); }\nint main() {}")
        self.sim('--grid 1 --block 1 -DTEXT="$HOME,\'" --save out x.npy', 0, source, nvcc=True)
        self.assertEqual(np.load(self.folder / "out/x.npy")[0, 0], 8)

    def test_a_file_that_needs_nvcc_says_so_where_there_is_none(self) -> None:
        self.assertIn("needs nvcc", self.sim("--grid 1 --block 1", 2, KERNELS / "groups.cu"))

    def test_an_output_never_replaces_the_kernel(self) -> None:
        (self.folder / "out").mkdir()
        (self.folder / "out/x.npy").symlink_to("../good.cu")
        self.assertIn(
            "would replace", self.sim("good.cu --grid 1 --block 64 --smem 256 --save out x.npy 2 0", 2)
        )
        self.assertEqual((self.folder / "good.cu").read_text(), REVERSE)

    def test_bad_input_gives_status_2_and_the_cause(self) -> None:
        cases = {
            "cut.ptx --grid 1 --block 1": "PTX line 4",
            "absent.ptx --grid 1 --block 1": "absent.ptx",
            "x.npy --grid 1 --block 1": "neither a .ptx nor a .cu",
            "good.cu --grid 1,0 --block 1": "positive sizes",
            "good.cu --grid 1 --block 1 x.npy": "takes 3 arguments",
            "good.cu --grid 1 --block 1 junk.npy 1 1": "junk.npy",
            "good.cu --grid 1 --block 1 x.npy x.npy 1": "argument 2",
            "good.cu --grid 1 --block 1 x.npy 1 4294967296": "argument 3",
            "good.cu --grid 1 --block 1 struct:1,2,3 1 1": "argument 1",
            "good.cu --grid 1 --block 1 -I absent": "is no folder",
            "good.cu --grid 1 --block 1 -D 1=2": "NAME=VALUE",
            "good.cu --grid 1 --block 1 --set n=1 x.npy 1 1": "uses none",
            "good.cu --grid 2000000000 --block 1024 x.npy 1 1": "KILN_SIM_MAX_THREADS",
        }
        for words, cause in cases.items():
            with self.subTest(words):
                self.assertIn(cause, self.sim(words, 2))


if __name__ == "__main__":
    unittest.main()
