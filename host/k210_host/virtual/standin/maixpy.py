"""MaixPy as a stage of the board: its boot, in the real order, and then its REPL."""

import math
import shutil

from k210_host.virtual.events import Halt, Reset
from k210_host.virtual.stage import Parts, Stage
from k210_host.virtual.standin.console import CTRL_C, Console, Raised, Timed, Wait
from k210_host.virtual.standin.interpreter import Interpreter, interrupted_in
from k210_host.virtual.standin.repl import Repl
from k210_host.virtual.standin.system import System
from k210_host.virtual.wire import BOOT_BAUD

IDE_MODE_FILE = "ide_mode.conf"
_IDE_BAUD = 1_500_000
_CTRL_C_WINDOW_S = 0.2
_GC_HEAP_START = 0x800CBC50

_CLOCKS = """
[MAIXPY] Pll0:freq:806000000
[MAIXPY] Pll1:freq:398666666
[MAIXPY] Pll2:freq:45066666
[MAIXPY] cpu:freq:403000000
[MAIXPY] kpu:freq:398666666
[MAIXPY] Flash:0xef:0x17
"""
_BANNER = r"""
 __  __              _____  __   __  _____   __     __
|  \/  |     /\     |_   _| \ \ / / |  __ \  \ \   / /
| \  / |    /  \      | |    \ V /  | |__) |  \ \_/ /
| |\/| |   / /\ \     | |     > <   |  ___/    \   /
| |  | |  / ____ \   _| |_   / . \  | |         | |
|_|  |_| /_/    \_\ |_____| /_/ \_\ |_|         |_|

Official Site : https://www.sipeed.com
Wiki          : https://wiki.sipeed.com/maixpy

"""
_WELCOME = b"""import lcd

lcd.init(color=(255, 0, 0))
lcd.draw_string(92, 96, "Welcome to MaixPy", lcd.WHITE, lcd.RED)
"""


class MaixPy(Stage):
    def __init__(self, parts: Parts, build: str) -> None:
        self._parts = parts
        self._build = build
        self._console = Console(parts.wire)
        self._interpreter: Interpreter | None = None
        self._program = self._main()
        self._wait = Wait(parts.wire.now_s)
        self.wake_at_s = self._wait.until_s

    def receive(self, data: bytes) -> None:
        self._console.receive(data)
        if self._wait.or_input:
            self.wake_at_s = self._parts.wire.now_s

    def wake(self) -> None:
        if self._console.now_s >= self._console.bite_at_s:
            raise Reset
        try:
            # An error in the host's own thread, such as its user's Ctrl-C, ends the program; the board then hangs.
            self._wait = next(self._program, Wait(math.inf))
        except Halt:
            self.stop()
            self._wait = Wait(math.inf)
        self.wake_at_s = min(self._wait.until_s, self._console.bite_at_s)

    def stop(self, power_lost: bool = False) -> None:
        if self._interpreter:
            self._interpreter.close()

    def _main(self) -> Timed[None]:
        system = System(self._parts, self._build)
        repl = Repl(self._console, system.version_line())
        yield from self._console.say(_CLOCKS)
        while True:
            interpreter = self._interpreter = Interpreter(self._parts, self._console, system)
            heap_end = _GC_HEAP_START + system.gc_heap_bytes
            yield from self._console.say(
                f"[MaixPy] gc heap={_GC_HEAP_START:#x}-{heap_end:#x}({system.gc_heap_bytes})\n"
            )
            yield from self._boot(interpreter, ["boot.py"] if repl.is_raw else ["boot.py", "main.py"])
            yield from repl.serve(interpreter)
            interpreter.close()
            yield from self._console.say("[MaixPy]: soft reboot\n")
            self._console.configure(BOOT_BAUD)

    def _boot(self, interpreter: Interpreter, scripts: list[str]) -> Timed[None]:
        console = self._console
        console.ring.clear()
        console.kbd_intr(CTRL_C)
        try:
            yield from console.say(f"[{'CanMV' if self._build == 'canmv' else 'MaixPy'}] init end\n")
            yield from console.sleep(_CTRL_C_WINDOW_S)
        except Raised:
            console.kbd_intr(-1)
            yield from console.say(interrupted_in("_boot.py"))
            return
        yield from self._enter_ide_mode_if_asked()
        if not (main := interpreter.files.locate("main.py")).exists():
            main.write_bytes(_WELCOME)
        self._copy_covers()
        yield from console.say(_BANNER)
        for name in scripts:
            if (path := interpreter.files.locate(name)).is_file():
                yield from console.say((yield from interpreter.run(path.read_bytes(), name)))
        console.kbd_intr(-1)

    def _enter_ide_mode_if_asked(self) -> Timed[None]:
        flag = self._parts.volumes.flash / IDE_MODE_FILE
        if flag.exists():
            flag.unlink()
            self._console.configure(_IDE_BAUD)
            yield Wait(math.inf)

    def _copy_covers(self) -> None:
        volumes = self._parts.volumes
        for name in ("boot.py", "main.py") if "sd" in volumes.roots else ():
            cover, target = volumes.roots["sd"] / f"cover.{name}", volumes.flash / name
            if cover.is_file() and not (target.is_file() and target.read_bytes() == cover.read_bytes()):
                shutil.copyfile(cover, target)
                raise Reset
