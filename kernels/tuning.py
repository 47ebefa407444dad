"""The choices that depend on the card: tiles, warps, splits, and the limits of "auto".

`make gpu-tune` measures those that matter most, and writes the card's row of `tuning.json`. A card
without a row gets `estimate`, whose numbers come from instruction counts and data sheets and were
never timed. Triton's tiles, chunks, loads and warps must be powers of two.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import torch

TABLE = Path(__file__).with_name("tuning.json")

# These two limits of Triton's kernels hold on every card.
MOST_NEIGHBOURS = 32  # A search keeps this many in registers, where CUDA C++ has a heap.
FUSED_MATVEC_WIDTH = 128  # Up to this many outputs, a row of a matvec fits one tensor-core tile.


@dataclass(frozen=True)
class Tuning:
    """One row of the table. The defaults are the estimates for an H100."""

    # Triton's pair kernels take tiles of 64 rows and 16, 32 or 64 columns.
    tile_columns: int = 32  # With more, a gradient does not fit the registers.
    pair_warps: int = 4
    # The columns are split until there are this many programs: two for each multiprocessor.
    pair_programs: int = 264
    # A split has at least this many tiles, to pay for its start and its copy of the gradient.
    pair_least_tiles: int = 4
    pair_least_wide_tiles: int = 1  # A tile of points wider than 64 has more work.
    pair_stages: int = 3  # The loads of this many tiles or chunks are in flight at once.
    # For two sets of wide points, Triton stores the products of up to this many pairs at a time.
    window_pairs: int = 1 << 24
    product_warps: int = 8  # These serve the products of 128 by 128 that write and read them.
    product_stages: int = 3  # Each takes 64 KiB of shared memory.
    close_warps: int = 4  # These serve the pass over close pairs.
    point_warps: int = 4  # These serve the passes over points, before and after the pairs.
    # Triton's search for more than MOST_NEIGHBOURS sorts this many distances at a time.
    sorted_distances: int = 1 << 22
    # Triton's row ops keep up to this many coordinates of a row in registers. A thread takes this
    # many vector loads of them, or half as many if there is a second input or a gradient.
    row_chunk: int = 1024
    row_loads: int = 8
    row_warps: int = 4
    # These mean the same for an optimiser's step.
    step_chunk: int = 64
    step_loads: int = 2
    step_warps: int = 4
    # A program of Triton's batch norm takes this many points, and reads so many columns at a time.
    norm_points: int = 32
    norm_chunk: int = 16
    norm_warps: int = 4
    # A tile of the layers' kernels has this many points, and this many coordinates of each. A
    # thread then has 4 elements, whose float64 work fills its registers.
    layer_points: int = 16
    layer_chunk: int = 32
    layer_warps: int = 4
    # A program of Triton's fused matvec takes this many rows.
    matvec_rows: int = 32
    matvec_warps: int = 8  # With 4, the product spills.
    matvec_chunk: int = 32  # One product takes up to this many coordinates.
    matvec_stages: int = 2
    # Triton's attention takes tiles of 64 rows and 16, 32 or 64 columns in float32.
    attention_columns: int = 64
    attention_backward_columns: int = 32  # With more, the gradients do not fit the registers.
    attention_warps: int = 4
    attention_stages: int = 2
    attention_chunk: int = 64  # Wider points take a program for each chunk of this many.
    # A row adds up this many keys at a time. For a few rows, each such run has its own program.
    attention_run: int = 512
    # These are its tiles in float64, of up to 64 each way. Few rows suit a short list of them.
    exact_attention_rows: int = 16
    exact_attention_columns: int = 32
    exact_attention_warps: int = 4
    # The CUDA back end splits the columns of a search or a softmax until it has this many rows.
    cuda_parallel_rows: int = 16384
    # For its other ops, it splits them until it has this many blocks, of at least so many tiles.
    cuda_blocks: int = 1024
    cuda_least_tiles: int = 2
    # It takes a sentence of up to this many words in one launch.
    cuda_short_segment: int = 128
    # It gives each row a whole block if there are no more rows than this.
    cuda_few_rows: int = 8
    # The CPU splits the columns until each of its threads has this many rows.
    cpu_rows_per_thread: int = 128
    # On the CPU and in CUDA, a split has at least this many columns.
    least_split_columns: int = 128

    # "auto" takes Triton from these limits on. The work of a call is its pairs times their width.
    least_width: float = 32  # In fewer dimensions there is little product, and many close pairs.
    least_work: float = 5e8
    # CUDA C++ spreads pairs over the card, and never coordinates. A few wide pairs leave much of
    # the card idle, so products pay sooner for them.
    least_wide_work: float = 1.6e8
    least_matvec_outputs: float = 1 << 22
    wide_from: int = 256  # From this width on, `least_wide_work` holds.
    least_points: int = 64  # A sentence, or a side, with fewer points leaves a tile partly empty.
    least_queries: int = 16  # A search splits its columns instead, but a product needs some rows.

    def pairs_favour_triton(self, pairs: float, width: int) -> bool:
        """Return whether Triton wins back its longer time on the host over this many pairs."""
        least_work = self.least_wide_work if width >= self.wide_from else self.least_work
        return width >= self.least_width and pairs * width >= least_work

    def matrix_favours_triton(self, batch: int, rows: int, columns: int, width: int) -> bool:
        """Return the same for a batch of matrices of pairs, which must also fill their tiles."""
        fills_tiles = min(rows, columns) >= self.least_points
        return fills_tiles and self.pairs_favour_triton(batch * rows * columns, width)


H100 = Tuning()
_H100_MULTIPROCESSORS = 132
# A100, H100 and B200 have float64 at half of float32's rate, and tensor cores at 16 times it or
# more. Other cards, such as GeForce and L4, mostly have 1/64, and 2 to 4 times. On those the
# products gain less, and the float64 work on each point, of which Triton has more, costs more.
_DATA_CENTRE_CAPABILITIES = (8, 0), (9, 0), (10, 0)
_OTHER_CARDS_LEAST_WIDTH, _OTHER_CARDS_HANDICAP = 64, 4

_overrides: list[Tuning] = []


def estimate(capability: tuple[int, int], multiprocessors: int) -> Tuning:
    """Return the row of a card that nobody has measured.

    A smaller card takes longer over the same work, so Triton wins its host time back sooner.
    """
    is_data_centre, is_hopper = capability in _DATA_CENTRE_CAPABILITIES, capability == (9, 0)
    scale = multiprocessors / _H100_MULTIPROCESSORS
    if not is_data_centre:
        scale *= _OTHER_CARDS_HANDICAP
    # Most cards keep a product's operands in registers, so an H100's tiles would spill there. More
    # warps do not help: Triton gives each warp 16 whole rows, and any further warps repeat those.
    is_like_b200 = capability[0] == 10
    narrowing = 1 if is_hopper or is_like_b200 else 2
    return replace(
        H100,
        tile_columns=H100.tile_columns // narrowing,
        pair_least_tiles=H100.pair_least_tiles * narrowing,
        pair_least_wide_tiles=H100.pair_least_wide_tiles * narrowing,
        pair_warps=8 if is_like_b200 else H100.pair_warps,  # With 4, a B200 spills.
        attention_columns=H100.attention_columns if is_hopper else 32,
        attention_backward_columns=H100.attention_backward_columns if is_hopper else 16,
        # A third stage would not fit the shared memory of other cards.
        product_stages=H100.product_stages if capability in {(8, 0), (9, 0)} else 2,
        least_width=H100.least_width if is_data_centre else _OTHER_CARDS_LEAST_WIDTH,
        least_work=H100.least_work * scale,
        least_wide_work=H100.least_wide_work * scale,
        least_matvec_outputs=H100.least_matvec_outputs * scale,
    )


def read_table(path: Path) -> dict[str, Tuning]:
    """Return the measured rows, by the name that torch gives each card."""
    return {card: Tuning(**row) for card, row in json.loads(path.read_text("utf-8")).items()}


def write_table(path: Path, table: dict[str, Tuning]) -> None:
    rows = {card: asdict(table[card]) for card in sorted(table)}
    path.write_text(json.dumps(rows, indent=2) + "\n", "utf-8")


@cache
def _of_card(device: torch.device) -> Tuning:
    if device.type != "cuda":  # The interpreter and the emulation run the kernels on the CPU.
        return H100
    card = torch.cuda.get_device_properties(device)
    measured = read_table(TABLE).get(card.name)
    return measured or estimate((card.major, card.minor), card.multi_processor_count)


def for_device(device: torch.device) -> Tuning:
    """Return the row that the kernels and "auto" follow on `device`."""
    return _overrides[-1] if _overrides else _of_card(device)


@contextmanager
def override(row: Tuning) -> Iterator[None]:
    """Follow `row` on every device, and in every thread, since autograd runs in other threads."""
    _overrides.append(row)
    try:
        yield
    finally:
        _overrides.pop()
