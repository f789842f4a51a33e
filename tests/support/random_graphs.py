"""Networks drawn at random from the layers that the compiler takes, at awkward sizes."""

import numpy as np

from support.graphs import Graph


class RandomGraph(Graph):
    """A map is a tuple of its name, channels, rows and columns."""

    def __init__(self, seed):
        super().__init__(opset=18)
        self.rng = np.random.default_rng(seed)
        self.input_shape = [1, self.any_of(1, 3, 3), *(self.any_of(5, 9, 16, 23, 28, 32, 40, 64) for _ in range(2))]

    def any_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def network(self):
        steps = (self.convolution,) * 4 + (
            self.pool,
            self.residual,
            self.branches,
            self.halves,
            self.enlarge,
            self.crop,
        )
        maps = [("x", *self.input_shape[1:])]
        for _ in range(self.rng.integers(1, 6)):
            maps.append(self.any_of(*steps)(*maps[-1]))
        last = self.any_of(self.dense, self.pooled, self.turned, lambda x, *_: x)(*self.convolution(*maps[-1]))
        return self.model(last, *self.any_of([], [], [self.convolution(*self.any_of(*maps))[0]]))

    def activated(self, x):
        kind = self.any_of("Relu", "Relu", "LeakyRelu", "Identity", "HardSwish", "Tanh", "SiLU")
        return self.node("Mul", x, self.node("Sigmoid", x)) if kind == "SiLU" else self.node(kind, x)

    def sliding(self, sides, kernel, stride):
        """Pads that are none, alike on both sides, or TensorFlow's; and the result's sides."""
        kind, kernel = self.any_of("valid", "same", "tf"), np.array(kernel)
        total = ((-(-np.array(sides) // stride) - 1) * stride + kernel - sides).clip(0)
        before, after = (total // 2, total - total // 2) if kind == "tf" or any(kernel > sides) else [kernel // 2] * 2
        if kind == "valid" and all(kernel <= sides):
            before = after = 0 * kernel
        return np.append(before, after).tolist(), ((sides + before + after - kernel) // stride + 1).tolist()

    def convolution(self, x, channels, *sides):
        kernel = self.any_of(*[[side, side] for side in (1, 2, 3, 3, 3, 4, 5, 7, 8)], [1, 3], [5, 1])
        stride, group = self.any_of(1, 1, 1, 2, 2, 3, 4), self.any_of(1, 1, channels)
        outputs = channels if group > 1 else self.any_of(3, 5, 8)
        pads, sides = self.sliding(sides, kernel, stride)
        tables = self.weights(outputs, channels // group, *kernel), self.rng.normal(0.2, 0.1, outputs)
        x = self.node("Conv", x, *tables, pads=pads, strides=[stride] * 2, group=group)
        return self.activated(self.any_of(lambda x, _: x, self.batch_norm)(x, outputs)), outputs, *sides

    def pool(self, x, channels, *sides):
        kernel, stride = [self.any_of(2, 2, 3, 4)] * 2, self.any_of(1, 2, 2)
        pads, sides = self.sliding(sides, kernel, stride)
        x = self.node(self.any_of("MaxPool", "AveragePool"), x, kernel_shape=kernel, strides=[stride] * 2, pads=pads)
        return x, channels, *sides

    def residual(self, x, channels, *sides):
        return self.activated(self.node("Add", x, self.conv(x, channels, channels))), channels, *sides

    def branches(self, x, channels, *sides):
        other = self.activated(self.conv(x, channels, 3, self.any_of(1, 3, 5)))
        return self.node("Concat", other, x, axis=1), channels + 3, *sides

    def halves(self, x, channels, *sides):
        if channels == 1:
            return x, channels, *sides
        return self.node("Slice", x, [channels // 2], [channels], [1]), channels - channels // 2, *sides

    def enlarge(self, x, channels, rows, columns):
        if max(rows, columns) > 32:
            return x, channels, rows, columns
        return self.node("Resize", x, "", [1.0, 1, 2, 2]), channels, 2 * rows, 2 * columns

    def crop(self, x, channels, rows, columns):
        top, left = rows // 4, columns // 3
        return self.node("Slice", x, [top, left], [rows, columns], [2, 3]), channels, rows - top, columns - left

    def turned(self, x, *_):
        return self.node("Flatten", self.node("Transpose", x, perm=[0, 2, 3, 1]))

    def dense(self, x, *shape):
        hidden = self.node("Gemm", self.turned(x), self.weights(12, np.prod(shape)), np.full(12, 0.3), transB=1)
        return self.node("Gemm", self.activated(hidden), self.weights(12, 4))

    def pooled(self, x, channels, *_):
        return self.head(x, channels)
