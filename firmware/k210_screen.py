"""What the LCD shows. It draws on the picture's pixels, which the KPU has finished with."""

import json

import lcd
from image import Image

import k210_storage
from k210_rule import ACCEPTED, NO_BOX, REJECTIONS
from k210_tracks import CONFIRMING, HOLDING, OUT, UNKNOWN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from k210_inventory import Inventory

_GREEN = (0, 255, 0)
_AMBER = (255, 190, 0)
_WHITE = (255, 255, 255)
_GREY = (70, 70, 70)
_BLACK = (0, 0, 0)
_BLANK = ("", _WHITE, _BLACK)
_LINE_PX = 16
_LETTER_PX = 8
_PANEL_PX = 96
_ROW_PX = 20
_CELLS = 11
_MOST_ROWS = 12
_GLYPH_BYTES = 32
_GLYPHS_HEADER = b"k210 glyphs 2\n"
_CUBE, _M5STICK = 2, 3
# By the rule's decision, short enough for the panel.
_REASONS = {
    "S": "low score",
    "M": "too close",
    "G": "background",
    "N": "no box",
    "F": "not finite",
    "D": "too dark",
    "O": "too many",
}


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
    """Text in the built-in font, which has ASCII alone, and in the glyphs that the PC drew for the rest."""

    def __init__(self, settings: dict) -> None:
        self._characters, self._glyphs, self._start = "", b"", 0
        self._words = {}  # type: dict
        labels, chinese = settings["labels"], settings.get("zh")
        if chinese or not all(map(_is_ascii, labels)):
            data = k210_storage.read(k210_storage.GLYPHS_PATH, "rb")
            if data.startswith(_GLYPHS_HEADER) and hasattr(Image(size=(8, 8)), "draw_font"):
                self._glyphs, self._start = data, data.index(b"\n", len(_GLYPHS_HEADER)) + 1
                self._characters, self._words = json.loads(data[len(_GLYPHS_HEADER) : self._start].decode())
        self._labels, self._chinese = labels, self._characters and chinese

    def word(self, english: str) -> str:
        return self._words.get(english, english)

    def name(self, class_id: int) -> str:
        if class_id == UNKNOWN:
            return self.word("UNKNOWN")
        return (self._chinese and self._chinese[class_id]) or self._labels[class_id]

    def draw(self, picture: Image, x: int, y: int, text: str, colour: tuple) -> None:
        letters = text if _is_ascii(text) else ""
        for char in "" if letters else text:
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


def _cells(text: str) -> int:
    """Its width in letters. A glyph takes two, and three bytes."""
    return (len(text) + len(text.encode())) // 2


def _cut(text: str, cells: int) -> str:
    text = text[:cells]
    while _cells(text) > cells:
        text = text[:-1]
    return text


class Screen:
    """The picture with its boxes, and beside it a panel of text. Where there is no room, the text is on the picture."""

    def __init__(self, settings: dict) -> None:
        self._lettering, self._labels = Lettering(settings), settings["labels"]
        self._research_only, self._has_finder = settings["research_only"], bool(settings.get("finder"))
        width, height = settings["camera_window"]
        columns, rows = (width, height) if self._has_finder else settings["input"][:2]
        if rows > height and columns <= width:
            width, self._zoom = columns, 1.0
        else:
            self._zoom = width / columns
        # An M5StickV's LCD shows only the middle of the picture, so the text keeps to that part.
        shown = min(width, lcd.width()), min(height, lcd.height())
        self._shown = ((width - shown[0]) // 2, (height - shown[1]) // 2) + shown
        self._strip = Image(size=(_PANEL_PX, _ROW_PX)) if lcd.width() - shown[0] >= _PANEL_PX else None
        room = lcd.width() - (_PANEL_PX if self._strip else 0)
        self._place = (room - shown[0]) // 2, (lcd.height() - shown[1]) // 2
        self._line = None
        if settings.get("line") is not None:
            x, y = int(settings["line"] * columns * self._zoom), int(settings["line"] * rows * self._zoom)
            self._line = (x, 0, x, height) if settings["inward"] in ("left", "right") else (0, y, width, y)
        self._row_count = min(_MOST_ROWS, lcd.height() // _ROW_PX) if self._strip else (shown[1] - _LINE_PX) // _ROW_PX
        self._on_panel = [_BLANK] * self._row_count
        self._shows_fault = False
        self._counts, self._count_rows = [], []  # type: list, list

    def show_fault(self, kind: str, text: str) -> None:
        show_fault(kind, text)
        self._on_panel, self._shows_fault = [_BLANK] * self._row_count, True

    def show(self, picture: Image, result: tuple, boxes: list, inventory: "Inventory") -> None:
        """`result` is (decision, class id, score). The boxes are a detector's, or a finder's items."""
        if self._shows_fault:
            self._shows_fault = False
            lcd.clear()
        if self._line:
            picture.draw_line(self._line, color=_AMBER)
        left, top, width, height = self._shown
        for box in boxes:
            rect = box[2:] if self._zoom == 1 else tuple([int(side * self._zoom) for side in box[2:]])
            colour, name = _AMBER if box[0] == UNKNOWN else _GREEN, self._lettering.name(box[0])
            picture.draw_rectangle(rect, color=colour)
            x = max(left, min(rect[0], left + width - _LETTER_PX * _cells(name)))
            self._tag(picture, x, max(top, rect[1] - _LINE_PX), (name, _BLACK, colour))
        if self._research_only:
            self._tag(picture, left, top + height - _LINE_PX, ("RESEARCH ONLY", _AMBER, _BLACK))
        rows = self._rows(result, inventory)
        if self._strip:
            self._update_panel(self._strip, rows)
        else:
            for at, row in enumerate([row for row in rows if row[0]][: self._row_count]):
                self._tag(picture, left, top + at * _LINE_PX, row)
        # Given a place, MaixPy does not blank the border again, which would take half as long as the picture.
        lcd.display(picture, roi=self._shown, oft=self._place)

    def _tag(self, picture: Image, x: int, y: int, row: tuple) -> None:
        """Text on a ground of its own, which any scene leaves readable."""
        text, ink, ground = row
        picture.draw_rectangle((x, y, _LETTER_PX * _cells(text), _LINE_PX), color=ground, fill=True)
        self._lettering.draw(picture, x, y, text, ink)

    def _update_panel(self, strip: Image, rows: list) -> None:
        for at in range(self._row_count):
            row = rows[at] if at < len(rows) else _BLANK
            if row != self._on_panel[at]:
                text, ink, ground = self._on_panel[at] = row
                strip.clear()
                if ground is not _BLACK:
                    strip.draw_rectangle((0, 0, _PANEL_PX, _ROW_PX), color=ground, fill=True)
                self._lettering.draw(strip, 4, 2, text, ink)
                lcd.display(strip, oft=(lcd.width() - _PANEL_PX, at * _ROW_PX))

    def _rows(self, result: tuple, inventory: "Inventory") -> list:
        """Each is (text, its colour, the ground's)."""
        word, counter, (decision, class_id, score) = self._lettering.word, inventory.counter, result
        taking_out = inventory.direction == OUT
        if not inventory.is_counting():
            mode = word("PAUSED"), _BLACK, _WHITE
        elif self._line:
            mode = word("IN AND OUT"), _BLACK, _GREEN
        else:
            mode = (word("TAKING OUT"), _BLACK, _AMBER) if taking_out else (word("STOCKING IN"), _BLACK, _GREEN)
        if decision == ACCEPTED:
            name, detail, colour = self._lettering.name(class_id), "%d%%" % (int(score * 20 + 0.5) * 5), _GREEN
        elif decision == NO_BOX and self._has_finder:
            name, detail, colour = word("nothing"), word("there"), _WHITE
        elif decision in REJECTIONS and self._has_finder:
            name, detail, colour = word("UNKNOWN"), word("item"), _AMBER
        else:
            name, detail, colour = word("UNKNOWN"), word(_REASONS[decision]), _AMBER
        if counter.state == CONFIRMING:
            state = "%s %d/%d" % (word("confirm"), counter.votes, counter.agree)
        elif counter.state == HOLDING and counter.item != UNKNOWN and inventory.is_counting() and not self._line:
            state = word("taken out" if taking_out else "stocked")
        else:
            state = ""
        rows = [mode, (_cut(name, _CELLS), colour, _BLACK), (detail, colour, _BLACK), (state, _WHITE, _BLACK)]
        return rows + self._stock_rows(inventory)

    def _stock_rows(self, inventory: "Inventory") -> list:
        """The counts that changed last."""
        counts = [(label, inventory.counts[label]) for label in inventory.recent]
        if counts != self._counts:
            self._counts, self._count_rows = counts, [(self._lettering.word("IN STOCK"), _WHITE, _GREY)]
            for label, count in counts:
                name = self._lettering.name(self._labels.index(label)) if label in self._labels else label
                number = " %d" % count
                name = _cut(name, _CELLS - len(number))
                self._count_rows.append((name + " " * (_CELLS - len(number) - _cells(name)) + number, _WHITE, _BLACK))
        return self._count_rows
