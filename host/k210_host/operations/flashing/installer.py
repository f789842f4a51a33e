"""Changes a board's flash and files: saves what is not ours, writes only what differs, and reads it all back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from k210_host.base.errors import BoardError
from k210_host.base.flash_map import SECTOR_BYTES, Region, Span, blocks_of
from k210_host.bundle.settings import digest_of
from k210_host.link import repl
from k210_host.link.isp import Isp
from k210_host.link.port import BOOT_BAUD, LinkError, Port
from k210_host.link.session import HIGHEST_REPL_BAUD, Session, baud_below
from k210_host.link.transfer import burn, file_facts, flash_digests, read_file, remove_file, why_cannot_burn, write_file
from k210_host.operations.flashing.backup import Backup, Saved
from k210_host.operations.flashing.journal import Journal, foreign_flash, foreign_spans

Files = Mapping[str, bytes | None]
"""Paths on the board, in the order to write them. None removes a file."""

Result = TypeVar("Result")

_WHOLE_TRIES = 3
_WRITE_ROUNDS = 3
_SESSIONS_WITHOUT_PROGRESS = 6
# For the journal, its scratch copy and the file system's own collecting.
_SPARE_FILE_BYTES = 8 * SECTOR_BYTES


class Progress(Protocol):
    def step(self, name: str, done: int = 0, total: int | None = None) -> None: ...

    def say(self, text: str) -> None: ...


class _Silent:
    def step(self, name: str, done: int = 0, total: int | None = None) -> None:
        pass

    def say(self, text: str) -> None:
        pass


class Changes(Struct, kw_only=True):
    """What was done to a board. The fields are those of --json."""

    port: str
    blocks_written: int
    verified: bool
    modelled_s: float | None
    """The time on a virtual board's clock."""
    source: Literal["hardware", "virtual", "unknown"]
    baud: int | None
    fallback: str | None
    """Why the flash stub wrote what the firmware's own driver should have."""
    files_written: list[str]
    files_removed: list[str]
    backup: Path | None
    saved: list[str]
    """The places whose contents went into `backup`."""

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "error" or value}


class Difference(NamedTuple):
    """What a board lacks of some regions and files."""

    starts: list[int]
    """Where the regions begin."""
    blocks: list[Region]
    files: Files
    present: dict[str, str]
    """The digests of those of the files that are on the board now."""


class Installer:
    def __init__(self, port: Port, progress: Progress | None, backup: Backup, board: Session | None = None) -> None:
        self.port = port
        self.progress = progress or _Silent()
        self.backup = backup
        self.source: Literal["hardware", "virtual", "unknown"] = "unknown"
        self.blocks_written = 0
        self.files_written: list[str] = []
        self.files_removed: list[str] = []
        self._isp_baud = port.profile.isp_baud
        self._repl_baud = HIGHEST_REPL_BAUD
        self._written_baud: int | None = None
        self.may_burn = True
        self.fallback: str | None = None
        self._isp = Isp(port)
        self._session = self._lent_session = board
        if board:
            self.source = board.source

    @property
    def board(self) -> Session:
        return self._session or self._connect(at_prompt=False)

    def changes(self) -> dict[str, Any]:
        """The fields of `Changes`, once all has been read back."""
        modelled_s = self.port.modelled_s
        return {
            "port": self.port.name,
            "blocks_written": self.blocks_written,
            "verified": True,
            "modelled_s": modelled_s and round(modelled_s, 3),
            "source": self.source,
            "baud": self._written_baud,
            "fallback": self.fallback,
            "files_written": self.files_written,
            "files_removed": self.files_removed,
            "backup": self.backup.folder,
            "saved": self.backup.places,
        }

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
            f"gave up on the link to {self.port.name} after {_WHOLE_TRIES} tries: {failure}. {repl.CABLE_ADVICE}, "
            "then run the command again; that repairs whatever was left half done"
        )

    def compare(self, regions: Sequence[Region], files: Files) -> Difference:
        self.progress.step("Comparing")
        facts = {path: found for path in files if (found := file_facts(self.board, path))}
        present = {path: found.digest for path, found in facts.items()}
        changed = {path: data for path, data in files.items() if _digest(data) != present.get(path)}
        needed = sum(_stored_bytes(len(data)) for path, data in changed.items() if data and path.startswith("/flash/"))
        freed = sum(_stored_bytes(facts[path].length) for path in changed.keys() & facts if path.startswith("/flash/"))
        if needed > freed and (short := needed - freed + _SPARE_FILE_BYTES - self.board.facts["free_file_bytes"]) > 0:
            raise BoardError(f"/flash is too full, by {short // 1024 + 1:,} KB; remove files that you no longer need")
        return Difference([region.address for region in regions], self.stale_blocks(regions), changed, present)

    def save_foreign(self, difference: Difference, journal: Journal) -> None:
        self.progress.step("Saving what will be replaced")
        board, once_ours = self.board, {path for path, _ in journal.files}
        spans = foreign_spans(board, journal, [block.span for block in difference.blocks])
        # Part of a block may already hold what is to be written there.
        wanted = [_part_of(difference.blocks, span) for span in spans]
        spans = [part.span for part in self.stale_blocks(wanted)]
        things = [Saved.of(region) for region in foreign_flash(board, journal, difference.starts, spans)]
        for path, data in difference.files.items():
            if path in difference.present and (path, difference.present[path]) not in journal.files:
                held = read_file(board, path) or b""
                # A cut in an earlier try has left the start of our own file.
                if not (path in once_ours and data and data.startswith(held)):
                    things.append(Saved(path, held, "edited" if path in once_ours else "found"))
        self.backup.save(board.system["id"], things)

    def stale_blocks(self, regions: Sequence[Region]) -> list[Region]:
        blocks = blocks_of(regions)
        found = flash_digests(self.board, [block.span for block in blocks])
        return [block for block, digest in zip(blocks, found, strict=True) if digest != digest_of(block.data)]

    def write_verified(self, blocks: Sequence[Region]) -> None:
        """The stub's "success" means only that a frame arrived, so MaixPy reads every block back."""
        stale = self._burn(blocks)
        for _ in range(_WRITE_ROUNDS):
            if not stale:
                return
            self._write_by_stub(stale)
            self.progress.step("Verifying")
            self._connect(at_prompt=repl.catch_boot(self.port))
            stale = self.stale_blocks(blocks)
        if stale:
            raise BoardError(
                f"{stale[0]} still reads back wrong after {_WRITE_ROUNDS} writes. The flash chip may be worn or short "
                "of power: try another USB socket, or give the bundle another address"
            )

    def write_files(self, files: Files) -> None:
        for done, (path, data) in enumerate(files.items()):
            self.progress.step("Writing scripts", done, len(files))
            if data is None:
                remove_file(self.board, path)
                self.files_removed.append(path)
            else:
                write_file(self.board, path, data)
                self.files_written.append(path)

    def reconnect(self) -> Session:
        """By way of a restart."""
        return self._connect(at_prompt=False)

    def reboot(self) -> None:
        port, self._session = self.board.port, None
        repl.reboot(port)

    def _burn(self, blocks: Sequence[Region]) -> Sequence[Region]:
        """Write through the firmware's driver, which is over twice as fast. Returns what is left for the stub."""
        board = self._session
        if not (blocks and board and self.may_burn and min(blocks).address >= board.firmware_end) or board.is_stand_in:
            return blocks
        # If the link breaks or the board crashes here, the next try takes the stub.
        self.may_burn, self.fallback = False, "the link failed while the firmware's flash driver was writing"
        if obstacle := why_cannot_burn(board):
            self.fallback = obstacle
            return blocks
        for done, block in enumerate(blocks):
            self.progress.step(f"Writing flash at {self.port.baud:,} baud", done, len(blocks))
            burn(board, block)
            self.blocks_written, self._written_baud = self.blocks_written + 1, self.port.baud
        self.progress.step("Verifying")
        if stale := self.stale_blocks(blocks):
            self.fallback = f"{len(stale)} of {len(blocks)} blocks that the firmware's driver wrote read back wrong"
        else:
            self.may_burn, self.fallback = True, None
        return stale

    def _write_by_stub(self, blocks: Sequence[Region]) -> None:
        """It ends in a restart."""
        self._session = None
        done = failures = 0
        while done < len(blocks):
            try:
                self.progress.step("Starting the flash stub")
                self._isp.start(self._isp_baud, self.progress.say)
                for block in blocks[done:]:
                    self.progress.step(f"Writing flash at {self._isp_baud:,} baud", done, len(blocks))
                    self._isp.write(block.address, block.data)
                    done, failures = done + 1, 0
                    self.blocks_written, self._written_baud = self.blocks_written + 1, self._isp_baud
            except LinkError as error:
                failures += 1
                if failures == _SESSIONS_WITHOUT_PROGRESS:
                    raise BoardError(
                        f"cannot write {blocks[done]}, even at {self._isp_baud:,} baud: {error}. "
                        "Try a shorter cable or another USB socket, then flash again"
                    ) from error
                if self._isp_baud != BOOT_BAUD:
                    self._isp_baud = baud_below(self._isp_baud)
                self.progress.say(f"Writing failed: {error}. Trying again at {self._isp_baud:,} baud.")
        self._isp.reboot()

    def _connect(self, at_prompt: bool) -> Session:
        if self._lent_session:
            self._lent_session.connect(self._repl_baud, at_prompt)
        self._session = self._lent_session or Session(self.port, self._repl_baud, at_prompt)
        self.source = self._session.source
        if self.port.baud < self._repl_baud:
            self._repl_baud = self.port.baud
            self._isp_baud = min(self._isp_baud, self.port.baud)
        return self._session


@contextmanager
def installer_on(
    port_name: str, backup: Backup, progress: Progress | None = None, board: str | None = None
) -> Iterator[Installer]:
    with Port(port_name, board=board) as port:
        installer = Installer(port, progress, backup)
        try:
            yield installer
        except BaseException:
            if backup.folder:
                installer.progress.say(f"What was on the board is saved in {backup.folder}")
            repl.release(port)
            raise


def _part_of(blocks: Sequence[Region], span: Span) -> Region:
    address, data, name = next(block for block in blocks if block.address <= span.address < block.span.end)
    return Region(span.address, data[span.address - address : span.end - address], name)


def _digest(data: bytes | None) -> str | None:
    return None if data is None else digest_of(data)


def _stored_bytes(length: int) -> int:
    """SPIFFS gives a file whole pages, and one more for its index."""
    return (length // SECTOR_BYTES + 2) * SECTOR_BYTES
