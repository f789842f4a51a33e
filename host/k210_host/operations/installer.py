"""Changes a board's flash and files: saves what is not ours, writes only what differs, and reads it all back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from k210_host.base.errors import BoardError
from k210_host.base.flash_map import Region, blocks_of
from k210_host.bundle.settings import digest_of
from k210_host.link import repl
from k210_host.link.isp import Isp
from k210_host.link.port import BOOT_BAUD, LinkError, Port
from k210_host.link.session import HIGHEST_REPL_BAUD, Session, baud_below
from k210_host.link.transfer import file_facts, flash_digests, read_file, write_file
from k210_host.operations.backup import Backup
from k210_host.operations.journal import foreign_flash, read_journal, write_journal

Files = Mapping[str, bytes | None]
"""Paths on the board, in the order to write them. None removes a file."""

Result = TypeVar("Result")

_WHOLE_TRIES = 3
_WRITE_ROUNDS = 3
_SESSIONS_WITHOUT_PROGRESS = 6
# MaixPy formats its file system on the first boot.
_FIRST_BOOT_TIMEOUT_S = 60


class Progress(Protocol):
    def step(self, name: str, done: int = 0, total: int | None = None) -> None: ...

    def say(self, text: str) -> None: ...


class Installer:
    def __init__(self, port: Port, progress: Progress, backup: Backup) -> None:
        self.port = port
        self.progress = progress
        self.backup = backup
        self.source = "unknown"
        self.blocks_written = 0
        self.files_written: list[str] = []
        self.files_removed: list[str] = []
        self.isp_baud = port.profile.isp_baud
        self._repl_baud = HIGHEST_REPL_BAUD
        self._isp = Isp(port)
        self._session: Session | None = None

    @property
    def board(self) -> Session:
        return self._session or self._connect(at_prompt=False)

    def retrying(self, job: Callable[[], Result]) -> Result:
        """Every step finds for itself what is left to do, so after a broken link the whole job is simply run again."""
        for _ in range(_WHOLE_TRIES):
            try:
                return job()
            except LinkError as error:
                failure = error
                self.progress.say(f"The link failed: {error}.")
                self._session, self._repl_baud = None, baud_below(self._repl_baud)
        raise BoardError(
            f"gave up on {self.port.name} after {_WHOLE_TRIES} tries: {failure}. Try a shorter cable or another "
            "USB socket, then flash again; that repairs whatever was left half done"
        )

    def install(self, regions: Sequence[Region], files: Files, ours: bool = True) -> None:
        """Our scripts go before the model, since they refuse one that is not theirs. Anyone else's go after it."""
        self.progress.step("Comparing")
        stale = self.stale_blocks(regions)
        digests = {path: None if data is None else digest_of(data) for path, data in files.items()}
        present = {path: facts.digest for path in files if (facts := file_facts(self.board, path))}
        changed = {path: data for path, data in files.items() if digests[path] != present.get(path)}
        journal = read_journal(self.board)
        if not (stale or changed or journal.interrupted):
            return
        self.progress.step("Saving what will be replaced")
        starts, doomed = [region.address for region in regions], [block.span for block in stale]
        foreign = [path for path in changed if path in present and (path, present[path]) not in journal.files]
        self.backup.save(
            foreign_flash(self.board, journal, starts, doomed),
            {path: read_file(self.board, path) or b"" for path in foreign},
            journal.interrupted,
        )
        journal.files = [(path, digest) for path, digest in journal.files if present.get(path, digest) == digest]
        if ours:
            journal.blocks += [(*block.span, digest_of(block.data)) for block in stale]
            journal.files += [(path, digest) for path in changed if (digest := digests[path])]
        journal.interrupted = True
        write_journal(self.board, journal)
        self._write_files(changed if ours else {})
        self.write_verified(stale)
        self._write_files({} if ours else changed)
        journal.interrupted = False
        write_journal(self.board, journal)

    def stale_blocks(self, regions: Sequence[Region]) -> list[Region]:
        blocks = blocks_of(regions)
        found = flash_digests(self.board, [block.span for block in blocks])
        return [block for block, digest in zip(blocks, found, strict=True) if digest != digest_of(block.data)]

    def write_verified(self, blocks: Sequence[Region]) -> None:
        """The stub's "success" means only that a frame arrived, so MaixPy reads every block back."""
        stale = blocks
        for _ in range(_WRITE_ROUNDS):
            if not stale:
                return
            self._write_blocks(stale)
            self.progress.step("Verifying")
            boot_timeout_s = _FIRST_BOOT_TIMEOUT_S if stale[0].address == 0 else repl.BOOT_TIMEOUT_S
            self._connect(at_prompt=repl.catch_boot(self.port, boot_timeout_s))
            stale = self.stale_blocks(blocks)
        if stale:
            raise BoardError(
                f"{stale[0]} still reads back wrong after {_WRITE_ROUNDS} writes. The flash chip may be worn or short "
                "of power: try another USB socket, or give the bundle another address"
            )

    def _connect(self, at_prompt: bool) -> Session:
        self._session = Session(self.port, self._repl_baud, at_prompt)
        self.source = self._session.source
        if self.port.baud < self._repl_baud:
            self._repl_baud = self.port.baud
            self.isp_baud = min(self.isp_baud, self.port.baud)
        return self._session

    def _write_files(self, files: Files) -> None:
        for done, (path, data) in enumerate(files.items()):
            self.progress.step("Writing scripts", done, len(files))
            if data is None:
                self.board.call("remove_file", path)
                self.files_removed.append(path)
            else:
                write_file(self.board, path, data)
                self.files_written.append(path)

    def _write_blocks(self, blocks: Sequence[Region]) -> None:
        self._session = None
        done = failures = 0
        while done < len(blocks):
            try:
                self.progress.step("Starting the flash stub")
                self._isp.start(self.isp_baud, self.progress.say)
                for block in blocks[done:]:
                    self.progress.step(f"Writing flash at {self.isp_baud:,} baud", done, len(blocks))
                    self._isp.write(block.address, block.data)
                    done, failures = done + 1, 0
                    self.blocks_written += 1
            except LinkError as error:
                failures += 1
                if failures == _SESSIONS_WITHOUT_PROGRESS:
                    raise BoardError(
                        f"cannot write {blocks[done]}, even at {self.isp_baud:,} baud: {error}. "
                        "Try a shorter cable or another USB socket, then flash again"
                    ) from error
                if self.isp_baud != BOOT_BAUD:
                    self.isp_baud = baud_below(self.isp_baud)
                self.progress.say(f"Writing failed: {error}. Trying again at {self.isp_baud:,} baud.")
        self._isp.reboot()
