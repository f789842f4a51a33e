# ruff: noqa: UP031
"""The modules `image`, `sensor` and `lcd`."""

from pipe import IS_MICROPYTHON, call, exchange, forwarded, ignore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

if IS_MICROPYTHON:
    import uctypes

_SNAPSHOT = 0
_QVGA, _CIF = (320, 240), (352, 288)
_frame_buffer = [bytearray()]
_frame_marks = []  # type: list
"""Drawing on the frame buffer, which the next snapshot covers."""
_WHITE, _BLACK = 0xFFFF, 0
_LCD_COLOURS = {"BLACK": _BLACK, "WHITE": _WHITE, "RED": 0xF800}


def _rgb(colour: "Any") -> list:
    if isinstance(colour, int):
        return [colour >> 8 & 0xF8, colour >> 3 & 0xFC, colour << 3 & 0xF8]
    red, green, blue = colour
    return [int(red), int(green), int(blue)]


def _split(arguments: tuple, count: int) -> tuple:
    """Coordinates come one by one or as a tuple. Return them, and the arguments after them."""
    packed = isinstance(arguments[0], (tuple, list))
    numbers, rest = (arguments[0], arguments[1:]) if packed else (arguments[:count], arguments[count:])
    if len(numbers) != count or not all(isinstance(number, int) for number in numbers):
        raise TypeError("can't convert to int")
    return list(numbers), rest


def _byte_count(layout: list) -> int:
    return layout[0] * layout[1] * (1 if layout[2] else 2)


def _in_frame_buffer(layout: list) -> "Any":
    """All the camera's pictures share their memory, as do images made with `copy_to_fb`."""
    count = _byte_count(layout)
    if len(_frame_buffer[0]) < count:
        # The heap may not hold the old buffer and the new at once.
        _frame_buffer[0] = bytearray()
        _frame_buffer[0] = bytearray(count)
    if IS_MICROPYTHON:
        return uctypes.bytearray_at(uctypes.addressof(_frame_buffer[0]), count)
    return memoryview(_frame_buffer[0])[:count]


class _Jpeg:
    def __init__(self, data: bytes, layout: list) -> None:
        self.width, self.height = lambda: layout[0], lambda: layout[1]
        self.to_bytes = lambda: data
        self.size = lambda: len(data)


class Image:
    """Drawing is put off until the pixels are next read, which for most frames is never."""

    def __init__(self, size: tuple = _QVGA, copy_to_fb: bool = False, **held: "Any") -> None:
        self._kpu_handle = held.get("_kpu_handle")
        self._marks = _frame_marks if copy_to_fb or self._kpu_handle == _SNAPSHOT else []
        if "_pixels" in held:
            self._layout, self._pixels = held["_layout"], held["_pixels"]
        else:
            self._layout = [size[0], size[1], False]
            self._pixels = _in_frame_buffer(self._layout) if copy_to_fb else bytearray(_byte_count(self._layout))
        # On MicroPython a view does not keep its memory alive.
        self._frame_buffer = _frame_buffer[0]

    def width(self) -> int:
        return self._layout[0]

    def height(self) -> int:
        return self._layout[1]

    def size(self) -> int:
        return len(self._pixels)

    def to_bytes(self) -> bytearray:
        if self._marks:
            marks = self._marks[:]
            del self._marks[:]
            call("image.paint", self._layout, marks, data=self._pixels, into=self._pixels)
        return self._pixels

    def pix_to_ai(self) -> None:
        if self._kpu_handle is None:
            self._kpu_handle = id(self)
        call("image.pix_to_ai", self._kpu_handle, self._layout, data=self.to_bytes())

    def _converted(self, width: int, height: int, grey: bool) -> "Image":
        layout = [width, height, grey]
        return Image(
            _layout=layout, _pixels=exchange(["image.convert", [self._layout, layout], {}], self.to_bytes())[1]
        )

    def resize(self, width: int, height: int) -> "Image":
        return self._converted(width, height, self._layout[2])

    def cut(self, x: int, y: int, width: int, height: int) -> "Image":
        if min(x, y) < 0:
            raise ValueError("MaixPy would read outside the image")
        request = ["image.cut", [self._layout, _split((x, y, width, height), 4)[0]], {}]
        return Image(_layout=[width, height, self._layout[2]], _pixels=exchange(request, self.to_bytes())[1])

    def replace(self, image: "Image", hmirror: bool = False, vflip: bool = False) -> "Image":
        call("image.turn", self._layout, bool(hmirror), bool(vflip), data=image.to_bytes(), into=self.to_bytes())
        return self

    def get_pixel(self, x: int, y: int) -> "tuple | int | None":
        width, height, grey = self._layout
        if not (0 <= x < width and 0 <= y < height):
            return None
        pixels, at = self.to_bytes(), y * width + x
        if grey:
            return pixels[at]
        word = pixels[2 * at] << 8 | pixels[2 * at + 1]
        return ((word >> 11) * 255 + 15) // 31, ((word >> 5 & 63) * 255 + 31) // 63, ((word & 31) * 255 + 15) // 31

    def to_grayscale(self, copy: bool) -> "Image":
        return self._converted(self.width(), self.height(), True)

    def compressed(self, quality: int = 50) -> _Jpeg:
        return _Jpeg(call("image.to_jpeg", self._layout, quality, data=self.to_bytes()), self._layout)

    def _mark(self, kind: str, place: list, colour: "Any", detail: "Any") -> "Image":
        self._marks.append([kind, place, _rgb(colour), detail])
        if len(self._marks) > 100:
            self.to_bytes()
        return self

    def draw_string(self, *arguments: "Any", color: "Any" = _WHITE, scale: float = 1, **spacing: "Any") -> "Image":
        place, rest = _split(arguments, 2)
        return self._mark("string", place, rest[1] if len(rest) > 1 else color, ["" + rest[0], float(scale)])

    def draw_rectangle(
        self, *arguments: "Any", color: "Any" = _WHITE, thickness: int = 1, fill: bool = False
    ) -> "Image":
        place, rest = _split(arguments, 4)
        return self._mark("block" if fill else "rectangle", place, rest[0] if rest else color, int(thickness))

    def clear(self) -> "Image":
        del self._marks[:]
        self._pixels[:] = bytes(len(self._pixels))
        return self

    def draw_line(self, *arguments: "Any", color: "Any" = _WHITE, thickness: int = 1) -> "Image":
        place, rest = _split(arguments, 4)
        return self._mark("line", place, rest[0] if rest else color, int(thickness))

    def draw_font(self, x: int, y: int, width: int, height: int, rows: bytes, color: "Any" = _WHITE) -> "Image":
        return self._mark("glyph", [x, y], color, "".join(["%02x" % byte for byte in rows]))


def kpu_source(picture: Image) -> dict:
    return {"handle": picture._kpu_handle, "layout": picture._layout}


def sensor_names() -> dict:
    def snapshot() -> Image:
        layout = call("sensor.window") + [False]  # noqa: RUF005
        pixels = _in_frame_buffer(layout)
        del _frame_marks[:]
        call("sensor.snapshot", into=pixels)
        return Image(_layout=layout, _pixels=pixels, _kpu_handle=_SNAPSHOT)

    names = forwarded(
        "sensor",
        "reset get_id set_pixformat set_framesize set_windowing set_hmirror set_vflip run skip_frames flush deinit",
    )
    names.update(snapshot=snapshot, RGB565=2, YUV422=3, QVGA=_QVGA, CIF=_CIF)
    return names


def _draw_on_lcd(x: int, y: int, text: str, colour: "Any" = _WHITE, background: "Any" = _BLACK) -> None:
    call("lcd.draw", [["string", _split((x, y), 2)[0], _rgb(colour), ["" + text, 1.4]]])


def lcd_names() -> dict:
    names = {"rotation": ignore}  # type: dict[str, Any]
    names.update(_LCD_COLOURS)
    names["init"] = lambda *kind, color=_BLACK, **wiring: call("lcd.init", _rgb(color))
    names["clear"] = lambda colour=_BLACK: call("lcd.clear", _rgb(colour))
    names["display"] = lambda picture, **place: call(
        "lcd.display", picture._layout, picture._marks, place.get("oft"), data=picture._pixels
    )
    names["draw_string"] = _draw_on_lcd
    names["width"], names["height"] = lambda: 320, lambda: 240
    return names
