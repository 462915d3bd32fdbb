"""`kiln sim` as a user runs it. The first argument is the program."""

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


class SimCommand(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "good.cu").write_text(REVERSE)
        (self.folder / "racy.cu").write_text(REVERSE.replace("__syncthreads();", ""))
        (self.folder / "cut.ptx").write_text(".version 9.0\n.target sm_90\n.entry k() {\n")
        (self.folder / "junk.npy").write_text("junk")
        np.save(self.folder / "x.npy", np.arange(64, dtype=np.float32).reshape(8, 8))

    def sim(self, words: str, status: int, file: Path | None = None) -> str:
        command = [KILN, "sim", *([str(file)] if file else []), *words.split()]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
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
            "good.cu --grid 2000000000 --block 1024 x.npy 1 1": "KILN_SIM_MAX_THREADS",
        }
        for words, cause in cases.items():
            with self.subTest(words):
                self.assertIn(cause, self.sim(words, 2))


if __name__ == "__main__":
    unittest.main()
