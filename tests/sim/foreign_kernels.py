"""Compiles GEMMs and a softmax with Triton, which needs no GPU, for the simulator's tests.

Writes NAME.ptx and NAME.txt into the given folder. The text holds the threads, the CTAs of a cluster and the
shared memory of the launch, then for each tensor map its box's rows and columns and its swizzle in bytes.
"""

import sys
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon
from triton.experimental.gluon import GluonASTSource
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma


@triton.jit
def softmax(x: tl.tensor, y: tl.tensor, columns: tl.tensor, block: tl.constexpr) -> None:
    index = tl.arange(0, block)
    offsets = tl.program_id(0) * columns + index
    row = tl.load(x + offsets, mask=index < columns, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + offsets, powers / tl.sum(powers, axis=0), mask=index < columns)


@triton.jit
def pointer_gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tile_m: tl.constexpr,
    k_major: tl.constexpr,
    total_type: tl.constexpr,
    tile_k: tl.constexpr,
    computed: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * tile_m + tl.arange(0, tile_m)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros((tile_m, 128), total_type)
    for start in range(0, k, tile_k):
        across = start + tl.arange(0, tile_k)[None, :]
        down = start + tl.arange(0, tile_k)[:, None]
        left = tl.load(a + rows * k + across, mask=(rows < m) & (across < k), other=0.0)
        offsets = columns * k + down if k_major else down * n + columns
        right = tl.load(b + offsets, mask=(columns < n) & (down < k), other=0.0)
        if computed:
            left = -left
        total = tl.dot(left, right, total, out_dtype=total_type)
    if computed:
        total = -total
    tl.store(c + rows * n + columns, total.to(tl.float32), mask=(rows < m) & (columns < n))


@triton.jit
def tma_gemm(a: tl.tensor, b: tl.tensor, c: tl.tensor, k: tl.tensor, specialize: tl.constexpr) -> None:
    row = tl.program_id(0) * 128
    column = tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for step in tl.range(tl.cdiv(k, 64), warp_specialize=specialize):
        total = tl.dot(a.load([row, step * 64]), b.load([column, step * 64]).T, total)
    c.store([row, column], total)


@triton.jit
def scaled_gemm(
    a: tl.tensor,
    b: tl.tensor,
    a_scales: tl.tensor,
    b_scales: tl.tensor,
    c: tl.tensor,
    row_bytes: tl.tensor,
    element: tl.constexpr,
    block: tl.constexpr,
    tile_n: tl.constexpr,
    copied: tl.constexpr,
) -> None:
    """One tile of 128 rows. A scale covers `block` bytes.

    Triton moves `copied` scales by TMA and tcgen05.cp, and wants them in blocks of 128 rows by 4 for that.
    It moves row-major ones through registers.
    """
    count: tl.constexpr = 128 // block
    rows = tl.arange(0, 128)[:, None]
    columns = tl.arange(0, tile_n)
    total = tl.zeros((128, tile_n), tl.float32)
    for start in range(0, row_bytes, 128):
        left = tl.load(a + rows * row_bytes + start + tl.arange(0, 128)[None, :])
        right = tl.load(b + columns[None, :] * row_bytes + start + rows)
        left_scales = load_scales(a_scales, start // block, row_bytes // block, 128, count, copied)
        right_scales = load_scales(b_scales, start // block, row_bytes // block, tile_n, count, copied)
        total = tl.dot_scaled(left, left_scales, element, right, right_scales, element, total)
    tl.store(c + rows * tile_n + columns[None, :], total)


@triton.jit
def load_scales(
    scales: tl.tensor,
    first: tl.tensor,
    pitch: tl.tensor,
    rows: tl.constexpr,
    count: tl.constexpr,
    copied: tl.constexpr,
) -> tl.tensor:
    if copied:
        tile = scales.load([0, first // 4, 0, 0]).reshape(rows // 128, count // 4, 32, 4, 4)
        tile = tile.trans(0, 3, 2, 1, 4).reshape(rows, count)
    else:
        tile = tl.load(scales + tl.arange(0, rows)[:, None] * pitch + first + tl.arange(0, count)[None, :])
    return tile


@gluon.jit
def pair_gemm(a: gl.tensor, b: gl.tensor, c: gl.tensor, k: gl.tensor) -> None:
    tile_m: gl.constexpr = a.block_shape[0]
    row = gl.program_id(0) * tile_m
    column = gl.program_id(1) * 128
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    staged = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((tile_m // 2, 128), 1, [[1, 0]], two_ctas=True)
    total = blackwell.allocate_tensor_memory(gl.float32, c.block_shape, layout)
    loaded = mbarrier.allocate_mbarrier(two_ctas=True)
    multiplied = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, count=1)
    mbarrier.init(multiplied, count=1)
    for step in range(gl.cdiv(k, 64)):
        mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [row, step * 64], loaded, left)
        tma.async_load(b, [column, step * 64], loaded, right)
        mbarrier.wait(loaded, step % 2)
        blackwell.tcgen05_mma(left, right.permute((1, 0)), total, use_acc=step > 0, mbarriers=[multiplied])
        mbarrier.wait(multiplied, step % 2)
    mbarrier.invalidate(loaded)
    mbarrier.invalidate(multiplied)
    staged.store(total.load())
    fence_async_shared()
    tma.async_store(c, [row, column], staged)
    tma.store_wait(0)


def split_map(element: gl.dtype, rows: int, columns: int) -> str:
    """The type of a tensor map whose rows are divided between the two CTAs."""
    layout = gl.NVMMASharedLayout.get_default_for([rows, columns], element, cga_layout=[[1, 0]])
    return f"tensordesc<{element}[{rows},{columns}],{layout!r}>"


def write(folder: Path, name: str, source: ASTSource, capability: int, **options: int) -> None:
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    facts = [kernel.metadata.num_warps * 32, kernel.metadata.num_ctas, kernel.metadata.shared]
    for tensor in kernel.metadata.tensordesc_meta or []:
        facts += [*tensor["block_size"], [0, 32, 64, 128][tensor["swizzle"]]]
    (folder / f"{name}_sm_{capability}.ptx").write_text(kernel.asm["ptx"])
    (folder / f"{name}_sm_{capability}.txt").write_text(" ".join(map(str, facts)))


def source_of(function: Any, types: list[str], aligned: bool = False, **constants: object) -> ASTSource:
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    hints = (
        {(i,): [["tt.divisibility", 16]] for i, name in enumerate(types) if "<" not in name}
        if aligned
        else {}
    )
    return (GluonASTSource if function.is_gluon() else ASTSource)(function, signature, constants, hints)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    # The depth of a tile decides the swizzle. A computed operand comes from registers or tensor memory.
    gemms = {
        "bf16": ("bf16", 128, 64, True, False),
        "fp16": ("fp16", 64, 32, False, False),
        "tf32": ("fp32", 64, 32, True, False),
        "int8": ("i8", 128, 32, True, False),
        "e4m3": ("fp8e4nv", 128, 64, True, False),
        "computed": ("bf16", 128, 32, True, True),
    }
    for name, (element, tile_m, tile_k, k_major, computed) in gemms.items():
        types = [f"*{element}", f"*{element}", "*fp32", "i32", "i32", "i32"]
        total_type = tl.int32 if element == "i8" else tl.float32
        source = source_of(
            pointer_gemm,
            types,
            True,
            tile_m=tile_m,
            k_major=k_major,
            total_type=total_type,
            tile_k=tile_k,
            computed=computed,
        )
        for capability in (89 if name == "e4m3" else 80, 90, 100):
            write(folder, f"gemm_{name}", source, capability, num_warps=4, num_stages=3)
    for capability in (80, 90):
        write(folder, "softmax", source_of(softmax, ["*fp32", "*fp32", "i32"], block=1024), capability)
    maps = ["tensordesc<bf16[128,64]>", "tensordesc<bf16[128,64]>", "tensordesc<fp32[128,128]>", "i32"]
    for capability in (90, 100):
        write(folder, "tma", source_of(tma_gemm, maps, specialize=False), capability)
    write(folder, "specialized", source_of(tma_gemm, maps, specialize=True), 100)
    formats = {
        "mxfp8": ("e4m3", "*fp8e4nv", "u8", 32),
        "mxfp4": ("e2m1", "*u8", "u8", 16),
        "nvfp4": ("e2m1", "*u8", "fp8e4nv", 8),
    }
    for name, (element, operands, scales, block) in formats.items():
        for copied, tile_n in ((False, 128), (True, 256)):
            maps = [f"tensordesc<{scales}[{rows // 128},{32 // block},2,256]>" for rows in (128, tile_n)]
            types = [operands, operands, *(maps if copied else [f"*{scales}"] * 2), "*fp32", "i32"]
            source = source_of(
                scaled_gemm, types, True, element=element, block=block, tile_n=tile_n, copied=copied
            )
            write(folder, f"{name}_{tile_n}", source, 100, num_warps=4, num_stages=3)
    for tile_m in (128, 256):
        maps = [split_map(gl.bfloat16, tile_m, 64), split_map(gl.bfloat16, 128, 64)]
        maps += [split_map(gl.float32, tile_m, 128), "i32"]
        write(folder, f"pair_{tile_m}", source_of(pair_gemm, maps), 100, num_ctas=2)


if __name__ == "__main__":
    main()
