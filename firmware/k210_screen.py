"""What the LCD shows. It draws on the picture's pixels, which the KPU has finished with."""

import lcd
from image import Image

import k210_storage
from k210_rule import ACCEPTED, REASONS
from k210_tracks import CONFIRMING, HOLDING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from k210_clerk import Clerk

_GREEN = (0, 255, 0)
_AMBER = (255, 190, 0)
_WHITE = (255, 255, 255)
_LINE_PX = 16
_HEADLINE_PX = 26
_LETTER_PX = 8
_GLYPH_BYTES = 32
_GLYPHS_HEADER = b"k210 glyphs 1\n"
_MAX_COUNTS = 5
_NAME_CHARS = 16
_CUBE, _M5STICK = 2, 3


def _is_ascii(text: str) -> bool:
    return len(text.encode()) == len(text)


def open_lcd(board: dict) -> None:
    """Only the plain type of LCD obeys MaixPy's config.json, so a Cube that has one is opened as that."""
    kind = board.get("lcd_type", 0)
    if kind == _M5STICK:
        lcd.init(type=kind, width=240, height=135)
    elif kind == _CUBE and '"lcd"' not in k210_storage.read("/flash/config.json"):
        lcd.init(type=kind, invert=1)
    else:
        lcd.init()
    if board.get("lcd_rotation"):
        lcd.rotation(board["lcd_rotation"])


def show_fault(kind: str, text: str) -> None:
    lcd.clear()
    lcd.draw_string(0, 0, kind.upper() + " FAULT", lcd.RED, lcd.BLACK)
    columns = lcd.width() // _LETTER_PX - 1
    text = "".join([char if " " <= char <= "~" else "?" for char in text])[: columns * (lcd.height() // _LINE_PX - 2)]
    for line, at in enumerate(range(0, len(text), columns)):
        lcd.draw_string(0, _LINE_PX * (line + 2), text[at : at + columns], lcd.WHITE, lcd.BLACK)


class Lettering:
    """Labels in the built-in font, which has ASCII alone, and in the glyphs that the PC drew for the rest."""

    def __init__(self, settings: dict) -> None:
        self._labels, self._chinese = settings["labels"], settings.get("zh")
        self._characters, self._glyphs, self._start = "", b"", 0
        if self._chinese or not all(map(_is_ascii, self._labels)):
            data = k210_storage.read(k210_storage.GLYPHS_PATH, "rb")
            if data.startswith(_GLYPHS_HEADER) and hasattr(Image(size=(8, 8)), "draw_font"):
                self._glyphs, self._start = data, data.index(b"\n", len(_GLYPHS_HEADER)) + 1
                self._characters = data[len(_GLYPHS_HEADER) : self._start - 1].decode()

    def name(self, class_id: int) -> str:
        return (self._characters and self._chinese and self._chinese[class_id]) or self._labels[class_id]

    def draw(self, picture: Image, x: int, y: int, text: str, colour: tuple, scale: int = 1) -> None:
        if _is_ascii(text):
            picture.draw_string(x, y, text, color=colour, scale=scale)
            return
        letters = ""
        for char in text:
            index = -1 if char <= "~" else self._characters.find(char)
            if index < 0:
                letters += char if char <= "~" else "?"
                continue
            if letters:
                picture.draw_string(x, y + 2, letters, color=colour, mono_space=True)
                x, letters = x + _LETTER_PX * len(letters), ""
            at = self._start + index * _GLYPH_BYTES
            picture.draw_font(x, y, _LINE_PX, _LINE_PX, self._glyphs[at : at + _GLYPH_BYTES], color=colour)
            x += _LINE_PX
        if letters:
            picture.draw_string(x, y + 2, letters, color=colour, mono_space=True)


class Screen:
    def __init__(self, settings: dict) -> None:
        self._lettering = Lettering(settings)
        self._research_only = settings["research_only"]
        (width, height), (columns, rows) = settings["camera_window"], settings["input"][:2]
        if rows > height and columns <= width:
            width, self._zoom = columns, 1.0
        else:
            self._zoom = width / columns
        # An M5StickV's LCD shows only the middle of the picture, so the text keeps to that part.
        shown = min(width, lcd.width()), min(height, lcd.height())
        self._shown = ((width - shown[0]) // 2, (height - shown[1]) // 2) + shown
        self._place = (lcd.width() - shown[0]) // 2, (lcd.height() - shown[1]) // 2
        self._line = None
        if settings.get("line") is not None:
            x, y = int(settings["line"] * columns * self._zoom), int(settings["line"] * rows * self._zoom)
            self._line = (x, 0, x, height) if settings["inward"] in ("left", "right") else (0, y, width, y)
        self._counted = []  # type: list
        self._counts_text = []  # type: list

    def note_event(self, class_id: int, totals: dict) -> None:
        """The counts on show are those that changed last."""
        self._counted = ([class_id] + [other for other in self._counted if other != class_id])[:_MAX_COUNTS]
        name = self._lettering.name
        self._counts_text = ["%s %d" % (name(item)[:_NAME_CHARS], totals[item]) for item in self._counted]

    def show(self, picture: Image, result: tuple, boxes: list, clerk: "Clerk") -> None:
        """`result` is (decision, class id, score)."""
        draw, name, zoom = self._lettering.draw, self._lettering.name, self._zoom
        if self._line:
            picture.draw_line(self._line, color=_AMBER)
        for box in boxes:
            rect = box[2:] if zoom == 1 else tuple([int(side * zoom) for side in box[2:]])
            picture.draw_rectangle(rect, color=_GREEN)
            draw(picture, rect[0] + 2, rect[1] + 2, name(box[0]), _GREEN)
        left, top, _, height = self._shown
        left, top, y = left + 2, top + 2, top + height - _LINE_PX
        decision, class_id, score = result
        if decision == ACCEPTED:
            draw(picture, left, top, "%s %.2f" % (name(class_id), score), _GREEN, 2)
        else:
            picture.draw_string(left, top, "UNKNOWN", color=_AMBER, scale=2)
            picture.draw_string(left, top + _HEADLINE_PX, REASONS[decision], color=_AMBER)
        draw(picture, left, y, self._state_text(clerk), _WHITE)
        if self._research_only:
            y -= _LINE_PX
            picture.draw_string(left, y, "RESEARCH ONLY", color=_AMBER)
        for text in self._counts_text:
            y -= _LINE_PX
            if y >= top + _HEADLINE_PX + _LINE_PX:
                draw(picture, left, y, text, _WHITE)
        # Given a place, MaixPy does not blank the border again, which would take half as long as the picture.
        lcd.display(picture, roi=self._shown, oft=self._place)

    def _state_text(self, clerk: "Clerk") -> str:
        stock, taking_out = clerk.stock, clerk.direction == "out"
        if clerk.paused:
            return "paused"
        if stock.state == HOLDING:
            return ("took out " if taking_out else "stocked ") + self._lettering.name(stock.item)
        if stock.state == CONFIRMING:
            return "confirming %s %d/%d" % (self._lettering.name(stock.item), stock.votes, stock.agree)
        return "ready to take out" if taking_out else "ready"
