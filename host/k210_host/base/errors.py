"""Faults that are not bugs. Each message says what was seen and what to try."""


class HostError(Exception):
    exit_status = 2


class InputError(HostError):
    """Bad usage, or a file that cannot be used."""


class BoardError(HostError):
    """The board or its link failed, so nothing could be judged."""

    exit_status = 3
