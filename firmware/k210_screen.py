"""What the LCD shows. It draws on the picture's pixels, which the KPU has finished with."""

import lcd
from image import Image

from k210_rule import ACCEPTED, REASONS
from k210_stock import CONFIRMING, HOLDING, StockMachine

_GREEN = (0, 255, 0)
_AMBER = (255, 190, 0)
_WHITE = (255, 255, 255)
_LINE_PX = 16
_FAULT_COLUMNS = 28
_FAULT_LINES = 12


def _drawable(text: str) -> str:
    """The built-in font has ASCII alone."""
    if len(text.encode()) == len(text):
        return text
    return "".join([char if " " <= char <= "~" else "?" for char in text])


def open_lcd(board: dict) -> None:
    if board.get("lcd_type"):
        lcd.init(type=board["lcd_type"])
    else:
        lcd.init()
    if board.get("lcd_rotation"):
        lcd.rotation(board["lcd_rotation"])


def show_fault(kind: str, text: str) -> None:
    lcd.clear()
    lcd.draw_string(0, 0, kind.upper() + " FAULT", lcd.RED, lcd.BLACK)
    text = _drawable(text)[: _FAULT_COLUMNS * _FAULT_LINES]
    for line, at in enumerate(range(0, len(text), _FAULT_COLUMNS)):
        lcd.draw_string(0, _LINE_PX * (line + 2), text[at : at + _FAULT_COLUMNS], lcd.WHITE, lcd.BLACK)


class Screen:
    def __init__(self, settings: dict) -> None:
        self._labels = settings["labels"]
        self._research_only = settings["research_only"]
        self._zoom = settings["camera_window"][0] / settings["input"][0]

    def show(self, picture: Image, result: tuple, boxes: list, stock: StockMachine) -> None:
        """`result` is (decision, class id, score)."""
        for box in boxes:
            rect = tuple([int(side * self._zoom) for side in box[2:]])
            picture.draw_rectangle(rect, color=_GREEN)
            picture.draw_string(rect[0] + 2, rect[1] + 2, self._name(box[0]), color=_GREEN)
        decision, class_id, score = result
        if decision == ACCEPTED:
            picture.draw_string(2, 2, "%s %.2f" % (self._name(class_id), score), color=_GREEN, scale=2)
        else:
            picture.draw_string(2, 2, "UNKNOWN", color=_AMBER, scale=2)
            picture.draw_string(2, 26, REASONS[decision], color=_AMBER)
        bottom = picture.height() - _LINE_PX
        picture.draw_string(2, bottom, self._state_text(stock), color=_WHITE)
        if self._research_only:
            picture.draw_string(2, bottom - _LINE_PX, "RESEARCH ONLY", color=_AMBER)
        lcd.display(picture)

    def _name(self, class_id: int) -> str:
        return _drawable(self._labels[class_id])

    def _state_text(self, stock: StockMachine) -> str:
        if stock.state == HOLDING:
            return "stocked " + self._name(stock.item)
        if stock.state == CONFIRMING:
            return "confirming %s %d/%d" % (self._name(stock.item), stock.votes, stock.agree)
        return "ready"
