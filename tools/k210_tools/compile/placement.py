"""Gives each feature map its place in KPU RAM."""

from typing import NamedTuple

from k210_host.base.errors import InputError
from k210_host.kmodel.layout import LINE_BYTES, MIN_SIDE, RAM_LINES, FeatureMap
from k210_tools.compile.ops import Conv, Op


class Block(NamedTuple):
    start: int
    end: int
    last_step: int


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
    """The first line of each map that the KPU reads or writes. A chain alternates between the two ends of RAM."""
    last_step = {op: step for step, conv in enumerate(order) if isinstance(conv, Conv) for op in (*conv.sources, conv)}
    groups = {source: op.sources for op in order if len(op.sources) > 1 for source in op.sources}
    lines: dict[Op, int] = {}
    blocks: list[Block] = []
    for step, op in enumerate(order):
        if op in lines or op not in last_step:
            continue
        members = groups.get(op, [op])
        size = sum(kpu_map(member).lines for member in members)
        blocks = [block for block in blocks if block.last_step >= step]
        from_top = not op.sources or lines.get(op.sources[0]) == 0
        line = _free_line(blocks, size, from_top, op)
        blocks.append(Block(line, line + size, max(last_step[member] for member in members)))
        for member in members:
            lines[member] = line
            line += kpu_map(member).lines
    return lines


def _free_line(blocks: list[Block], size: int, from_top: bool, op: Op) -> int:
    edges = [0, *(edge for block in sorted(blocks) for edge in (block.start, block.end)), RAM_LINES]
    gaps = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end - start >= size]
    if not gaps:
        needed = (size + sum(block.end - block.start for block in blocks)) * LINE_BYTES
        raise InputError(
            f"{op.name}: its map and those still needed take {needed:,} bytes of KPU RAM, and no gap in its "
            f"{RAM_LINES * LINE_BYTES:,} bytes is large enough; use a smaller input or fewer channels"
        )
    return gaps[-1][1] - size if from_top else gaps[0][0]
