"""Runs kmodels on the real MaixPy or CanMV, to compare with the simulator. Tests that use it are `maixpy`."""

import struct
from contextlib import contextmanager

import numpy as np

from k210_host.base.flash_map import wrap_firmware
from k210_host.kmodel.summary import summarise
from support.virtual import MODEL_ADDRESS, Terminal, maixpy_image, open_port, prepare

_LARGEST_PICTURE_BYTES = 3 * 320 * 320
_SET_UP = f"""
import image, uctypes
from utime import ticks_us
planes = bytearray({_LARGEST_PICTURE_BYTES})
picture = image.Image(size=(8, 8))
"""
_FORWARD = """
started = ticks_us()
{call}
print(ticks_us() - started)
"""


class RealKpu:
    """Inputs and outputs go straight through the chip's RAM, so any bytes will do and none waits for the UART."""

    runtime, _IMPORT, _CALL = "maixpy", "import KPU as kpu", "kpu.forward(task, {})"

    def __init__(self, port):
        port.timeout = 300
        self.terminal, self._board = Terminal(port), port.board
        self.terminal.run(self._IMPORT + _SET_UP)
        self.forward_s = 0.0
        """Of the last run, on the chip's clock."""

    def run(self, kmodel, x):
        """As Simulator(kmodel).run(x)."""
        with self.loaded(kmodel):
            return self.forward(x)

    @contextmanager
    def loaded(self, kmodel):
        self._summary = summary = summarise(kmodel)
        self._board.parts.flash.write(MODEL_ADDRESS, kmodel)
        self.terminal.run(f"task = kpu.load({MODEL_ADDRESS})")
        for index, (channels, rows, columns) in enumerate(summary.output_shapes if summary.version == 4 else ()):
            self.terminal.run(f"assert kpu.set_outputs(task, {index}, {columns}, {rows}, {channels})")
        yield self
        self.terminal.run("kpu.deinit(task)")

    def forward(self, x):
        source = self._as_picture(x) if self._summary.takes_image else np.ravel(x).tolist()
        self.forward_s = int(self.terminal.run(_FORWARD.format(call=self._CALL.format(source))).split()[-1]) / 1e6
        return [self._output(index, count) for index, count in enumerate(self._summary.output_sizes)]

    def _as_picture(self, x):
        """An image is its type, then its width, height and format, its pixels, and the planes that the KPU takes."""
        channels, height, width = x.shape
        assert x.size <= _LARGEST_PICTURE_BYTES
        header, planes = map(int, self.terminal.run("print(id(picture), uctypes.addressof(planes))").split())
        self._memory(planes, x.size)[:] = x.ravel()
        fields = struct.pack("<3i4x2Q", width, height, 2 if channels == 3 else 1, planes, planes)
        self._memory(header + 8, len(fields))[:] = list(fields)
        return "picture"

    def output_bytes(self, index):
        """The chip's own memory, which may be written."""
        asked = f"fmap = kpu.get_output(task, {index})\nprint(uctypes.addressof(fmap), fmap.size())"
        return self._memory(*map(int, self.terminal.run(asked).split()))

    def _output(self, index, count):
        data = self.output_bytes(index).copy()
        return data if len(data) == count else data.view("<f4")

    def _memory(self, address, size):
        return self._board.stage.machine.memory(address & 0xFFFFFFFF, size)


class CanMvKpu(RealKpu):
    """It takes only pictures, and gives only the first output."""

    runtime, _IMPORT, _CALL = "canmv", "from maix import KPU", "values = task.run_with_output({}, getlist=True)"

    @contextmanager
    def loaded(self, kmodel):
        self._summary = summarise(kmodel)
        self._board.parts.flash.write(MODEL_ADDRESS, kmodel)
        self.terminal.run(f"task = KPU()\ntask.load_kmodel({MODEL_ADDRESS}, {len(kmodel)})")
        yield self
        self.terminal.run("task.deinit()")

    def _output(self, index, count):
        """Bytes come as floats too, so the last three at most are not seen."""
        asked = "import array\nvalues = array.array('f', values)\nprint(uctypes.addressof(values), 4 * len(values))"
        data = self._memory(*map(int, self.terminal.run(asked).split())).copy()
        return data.view("<f4") if self._summary.float_output else data


@contextmanager
def real_kpu(folder, build="minimum"):
    """The minimum build has the most memory. A V4 model needs the "v4" or the "standard" build."""
    with open_port(prepare(folder, {0: wrap_firmware(maixpy_image(build).read_bytes())})) as port:
        yield (CanMvKpu if build in ("canmv", "yahboom") else RealKpu)(port)
