"""Column sums in Triton, of several tensors in one launch."""

import triton
import triton.language as tl
from torch import Tensor

from simba.ops.triton_launch import launch, read

TILE = {"ROWS": 32, "COLUMNS": 64}


def column_sums(*parts: Tensor) -> list[Tensor]:
    totals = tuple(x.new_empty(x.shape[1:]) for x in parts)
    blocks = sum(triton.cdiv(x.numel(), TILE["COLUMNS"]) for x in totals)
    heights, widths = tuple(len(x) for x in parts), tuple(x.numel() for x in totals)
    launch(add_up, (blocks,), parts, totals, heights, widths, **TILE)
    return list(totals)


@triton.jit
def add_up(
    parts: tl.tuple, totals: tl.tuple, heights: tl.tuple, widths: tl.tuple,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """The tensors' blocks of columns are numbered one after the other."""
    block = tl.program_id(0)
    for k in tl.static_range(len(parts)):
        if block >= 0 and block * COLUMNS < widths[k]:
            _add_up(parts[k], totals[k], heights[k], widths[k], block, ROWS, COLUMNS)
        block -= tl.cdiv(widths[k], COLUMNS)


@triton.jit
def _add_up(
    parts_ptr: tl.tensor, total_ptr: tl.tensor, height: tl.tensor, width: tl.tensor,
    block: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    columns = block * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros([ROWS, COLUMNS], parts_ptr.dtype.element_ty)
    for start in range(0, height, ROWS):
        rows = start + tl.arange(0, ROWS)[:, None].to(tl.int64)
        total += read(parts_ptr + rows * width + columns, (rows < height) & (columns < width))
    tl.store(total_ptr + columns, tl.sum(total, 0), mask=columns < width)
