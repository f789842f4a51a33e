"""What cuts short the code that a virtual board is running."""


class Reset(Exception):
    """The chip resets itself. `cause` is what its reset status register then holds."""

    def __init__(self, cause: int = 0) -> None:
        self.cause = cause


class Jump(Exception):
    """The boot ROM hands the chip to a program, which is first told again what the ROM's imitation of it was told."""

    def __init__(self, program: bytes, told: list[tuple[int, bytes]]) -> None:
        super().__init__()
        self.program, self.told = program, told


class Halt(Exception):
    """The chip hangs until it is reset."""


class Disconnected(Exception):
    """The port has vanished, and with it the board's power."""
