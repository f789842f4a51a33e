"""Gives each map its place in KPU RAM, and each result that the CPU handles its place in the main buffer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from k210_host.base.errors import InputError
from k210_host.kmodel.layout import LINE_BYTES, MIN_SIDE, RAM_LINES, FeatureMap
from k210_tools.compile.ops import Conv, Op


class Block(NamedTuple):
    """Memory that is in use from one step to another, inclusive."""

    size: int
    first_step: int
    last_step: int


class KpuRamError(InputError):
    def __init__(self, crowd: list[Op], lines: int) -> None:
        super().__init__(
            f"its map and those still needed take {lines * LINE_BYTES:,} bytes of KPU RAM, and cannot "
            f"be fitted into its {RAM_LINES * LINE_BYTES:,}; use a smaller input or fewer channels"
        )
        self.crowd = crowd
        """The op at the fullest step, and its sources."""


def kpu_map(op: Op, line: int = 0) -> FeatureMap:
    """A vector sits in the first pixel of the smallest map that the KPU takes."""
    channels, height, width = op.shape
    return FeatureMap(line, channels, MIN_SIDE, MIN_SIDE) if op.is_vector else FeatureMap(line, channels, height, width)


def kpu_source(conv: Conv, line: int = 0) -> FeatureMap:
    """A layer's sources as one map. Where a source does not fill its last line, unused channels lie between."""
    *earlier, last = (kpu_map(source) for source in conv.sources)
    return FeatureMap(line, sum(part.padded_channels for part in earlier) + last.channels, last.height, last.width)


def gap_places(conv: Conv) -> list[int]:
    """For each unused channel of `kpu_source`, the real channel that it comes before."""
    places, channels = [], 0
    for part in map(kpu_map, conv.sources[:-1]):
        channels += part.channels
        places += [channels] * (part.padded_channels - part.channels)
    return places


def place_maps(order: list[Op]) -> dict[Op, int]:
    """The first line of each map that the KPU reads or writes."""
    steps = {op: step for step, op in enumerate(order)}
    last_step = {op: step for step, conv in enumerate(order) if isinstance(conv, Conv) for op in (*conv.sources, conv)}
    together = {source: tuple(op.sources) for op in order if isinstance(op, Conv) for source in op.sources[:-1]}
    together |= {group[-1]: group for group in together.values()}
    groups = list(dict.fromkeys(together.get(op, (op,)) for op in order if op in last_step))
    blocks = [
        Block(
            sum(kpu_map(op).lines for op in group),
            min(map(steps.__getitem__, group)),
            max(map(last_step.__getitem__, group)),
        )
        for group in groups
    ]
    starts = _from_alternate_ends(blocks) or pack(blocks)
    if any(start + block.size > RAM_LINES for start, block in zip(starts, blocks, strict=True)):
        in_use = [sum(one.size for one in blocks if one.first_step <= step <= one.last_step) for step in steps.values()]
        fullest = order[in_use.index(max(in_use))]
        raise KpuRamError([fullest, *fullest.sources], max(in_use))
    lines = {}
    for group, start in zip(groups, starts, strict=True):
        for place, op in enumerate(group):
            lines[op] = start + sum(kpu_map(earlier).lines for earlier in group[:place])
    return lines


def spare_line(order: list[Op], step: int, count: int) -> int | None:
    """The first of `count` lines that hold nothing of use at this step."""
    lines = place_maps(order)
    needed = {source for op in order[step:] for source in op.sources}
    held = [op for op in order[:step] if op in lines and op in needed]
    blocks = [Block(kpu_map(op).lines, step, step) for op in held]
    gaps = _gaps(blocks, dict(enumerate(map(lines.__getitem__, held))), Block(count, step, step), RAM_LINES)
    return gaps[0][0] if gaps else None


def pack(blocks: Sequence[Block]) -> list[int]:
    """Where each block starts. The largest are placed first, each as low as it will go."""
    starts: dict[int, int] = {}
    for index in sorted(range(len(blocks)), key=lambda index: -blocks[index].size):
        starts[index] = _gaps(blocks, starts, blocks[index], math.inf)[0][0]
    return [starts[index] for index in range(len(blocks))]


def _from_alternate_ends(blocks: Sequence[Block]) -> list[int] | None:
    """This wastes nothing on a chain of layers."""
    starts: dict[int, int] = {}
    for index, block in enumerate(blocks):
        if not (gaps := _gaps(blocks, starts, block, RAM_LINES)):
            return None
        starts[index] = int(gaps[-1][1]) - block.size if starts.get(index - 1, 0) == 0 else gaps[0][0]
    return list(starts.values())


def _gaps(blocks: Sequence[Block], starts: dict[int, int], new: Block, capacity: float) -> list[tuple[int, float]]:
    taken = sorted(
        (start, start + blocks[index].size)
        for index, start in starts.items()
        if blocks[index].first_step <= new.last_step and new.first_step <= blocks[index].last_step
    )
    gaps: list[tuple[int, float]] = []
    free = 0
    for start, end in taken:
        gaps.append((free, start))
        free = max(free, end)
    return [(start, end) for start, end in [*gaps, (free, capacity)] if end - start >= new.size]
