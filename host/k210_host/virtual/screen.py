"""The LCD's last picture, as either board leaves it in its folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from k210_host.base.files import remove_file

if TYPE_CHECKING:
    from PIL.Image import Image

LCD_FILE, _TEXT_FILE = "lcd.png", "lcd.txt"
LCD_MARK = "k210-host: a virtual board's LCD"


class Screen:
    """This one has never been drawn on."""

    def picture(self) -> "Image | None":
        return None

    def text(self) -> list[str] | None:
        """The strings on it, if those are known."""
        return None

    def save(self, folder: Path) -> None:
        if (picture := self.picture()) is None:
            return
        save_marked(picture, folder / LCD_FILE)
        if (lines := self.text()) is None:
            remove_file(folder / _TEXT_FILE)
        else:
            (folder / _TEXT_FILE).write_text("".join(f"{line}\n" for line in lines), "utf-8", errors="replace")


def save_marked(picture: "Image", path: Path) -> None:
    """The mark lets `host sim` tell its own earlier picture from a user's file."""
    from PIL.PngImagePlugin import PngInfo

    about = PngInfo()
    about.add_text("Source", LCD_MARK)
    picture.save(path, "PNG", compress_level=1, pnginfo=about)
