"""Makes the layer that reads the picture exact at its border.

The KPU has one border value for all channels, but zero in the network is a different pixel value for each when the
means differ (ImageNet's are 124, 116 and 104). A Regroup layer then adds a channel that is constant inside the
picture and zero outside it, and that channel's weights subtract the rest of each mean from the real pixels only.

For a stride of 2, the Regroup layer also moves each 2x2 block of pixels into channels. The real layer then runs at
half size, which saves KPU RAM and allows TensorFlow's padding at no further cost.
"""

import numpy as np

from k210_host.kmodel.layout import Pool
from k210_tools.compile import ops
from k210_tools.compile.ops import Conv, Floats, Op, Picture

_EXACT_WITHIN = 0.501
"""In pixel values: a mean of 127.5 is as near to a byte as any pixel is to the light that it measured."""


def fix_first_layers(order: list[Op]) -> None:
    picture, readers = order[0], ops.readers(order)
    assert isinstance(picture, Picture)
    inexact = np.abs(picture.zero - picture.border).max() > _EXACT_WITHIN
    for conv in readers[picture]:
        if type(conv) is not Conv or conv.kernel == 1:
            continue
        chain = _shifted_stride(conv, readers)
        if not chain and not inexact:
            continue
        if conv.depthwise:
            conv.weights, conv.depthwise = conv.weights * ops.identity(len(conv.weights)), False
        if chain:
            shift, pick = chain
            _regroup(picture, conv, 2, np.argwhere(shift.weights[0, 0])[0] - 1)
            conv.shape, conv.tensor = pick.shape, pick.tensor
            ops.redirect(readers[pick], pick, conv)
        else:
            halves = conv.pool == Pool.TOP_LEFT_2 and not picture.shape[1] % 2 and not picture.shape[2] % 2
            _regroup(picture, conv, 2 if halves else 1, np.zeros(2, int))
            conv.pool = Pool.NONE if halves else conv.pool


def _shifted_stride(conv: Conv, readers: dict[Op, list[Op]]) -> tuple[ops.Shift, Op] | None:
    match readers[conv]:
        case [ops.Shift() as shift] if not conv.shape[1] % 2 and not conv.shape[2] % 2:
            pick = readers[shift][0]
            if isinstance(pick, ops.PoolCopy) and pick.pool == Pool.TOP_LEFT_2 and readers[pick]:
                return shift, pick
    return None


def _regroup(picture: Picture, conv: Conv, block: int, centre: Floats) -> None:
    channels, height, width = picture.shape
    leftover = picture.gain * (picture.zero - picture.border)
    kernel = 1 if block == 1 else 3
    moves: Floats = np.zeros((channels, block, block, channels, kernel, kernel))
    for channel, dy, dx in np.ndindex(channels, block, block):
        moves[channel, dy, dx, channel, kernel // 2 + dy, kernel // 2 + dx] = 1
    moves = moves.reshape(-1, channels, kernel, kernel)
    shape = (len(moves) + 1, height // block, width // block)
    regroup = ops.Regroup(
        conv.name,
        [picture],
        shape,
        weights=np.concatenate([moves, np.zeros_like(moves[:1])]),
        bias=np.append(np.repeat(leftover, block * block), 1.0),
        pool=Pool.NONE if block == 1 else Pool.TOP_LEFT_2,
    )

    weights = np.zeros((len(conv.weights), channels, block, block, 3, 3))
    marker = np.zeros((len(conv.weights), 1, 3, 3))
    for ky, kx in np.ndindex(3, 3):
        (block_y, dy), (block_x, dx) = divmod(centre[0] + ky - 1, block), divmod(centre[1] + kx - 1, block)
        weights[:, :, dy, dx, block_y + 1, block_x + 1] = conv.weights[:, :, ky, kx]
        marker[:, 0, block_y + 1, block_x + 1] -= conv.weights[:, :, ky, kx] @ leftover
    conv.weights = np.concatenate([weights.reshape(len(weights), -1, 3, 3), marker], axis=1)
    conv.sources = [regroup]
