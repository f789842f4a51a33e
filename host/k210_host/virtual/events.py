"""What cuts short the code that a virtual board is running."""


class Reset(Exception):
    """The chip resets itself."""


class Halt(Exception):
    """The chip hangs until it is reset."""


class Disconnected(Exception):
    """The port has vanished, and with it the board's power."""


class Raised(Exception):
    """An exception for the board's own Python to raise."""

    def __init__(self, kind: type[BaseException], *arguments: str | int) -> None:
        super().__init__(*arguments)
        self.kind = kind
