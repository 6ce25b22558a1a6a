"""Writing results. Files are replaced together or not at all, by one writer at a time, and a user's work is kept.

A hidden ledger beside the results has the checksum of each, and the job that wrote it. Only a file that still is what
the same job wrote is simply replaced. Any other moves into a new folder `kept-N`, and a warning says so.
"""

import hashlib
import json
import logging
import os
import shutil
import signal
import stat
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from estigen.destinations import check_replaceable, naming_write_errors
from estigen.errors import InputError, NoResultError

_EMPTY = hashlib.sha256().hexdigest()

_log = logging.getLogger(__name__)


def write_files(folder: Path, contents: Mapping[str, bytes], job: str = "build") -> None:
    """Put all the files into the folder, or none."""
    with changing(folder, job) as change:
        change.write(contents)


@contextmanager
def changing(folder: Path, job: str) -> Iterator["Change"]:
    """Locks the folder, and applies the change when the block ends without an error."""
    with naming_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # In a folder such as /tmp nobody may replace another's file, so each user has a ledger.
        stem = f".estigen.{os.getuid()}" if folder.stat().st_mode & stat.S_ISVTX else ".estigen"
        # Whoever may write into the folder may take its lock.
        with FileLock(folder / f"{stem}.lock", mode=0o666):
            # Not from mkdtemp: on Windows, files that leave such a folder stay closed to all but their owner.
            scratch = folder / f".estigen-{uuid.uuid4().hex[:12]}"
            scratch.mkdir()
            try:
                change = Change(folder, job, f"{stem}.json", scratch)
                yield change
                change.apply()
            finally:
                shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """One file that the user has named. A pipe or a device is written to, never replaced."""
    if path.exists() and not path.is_file():
        with naming_write_errors(path), path.open("wb") as file:
            yield file
        return
    path = path.resolve() if path.is_symlink() else path
    with changing(path.parent, "file") as change, change.open(path.name) as file:
        yield file


def create_file(path: Path, content: bytes) -> None:
    """A file that is the user's from the start. It replaces nothing, and no ledger lists it."""
    with naming_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            raise InputError(f"{path}: the file exists. Choose another name, or remove it.") from None
        try:
            path.write_bytes(content)
        except OSError:
            path.unlink()
            raise


def checksum(path: Path) -> str | None:
    """None where there is no file that can be read."""
    if not path.is_file():
        return None
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def check_still(source: Path, seen: str | None) -> None:
    """Inside `changing`: refuses results whose source no longer has the checksum that it had before it was read."""
    if checksum(source) != seen:
        raise NoResultError(f"{source}: it was replaced meanwhile, so nothing was written. Run the command again.")


class Change:
    """What a job does to a folder. Names are relative to the folder, with forward slashes."""

    def __init__(self, folder: Path, job: str, ledger: str, scratch: Path) -> None:
        self._folder, self._job, self._ledger, self._scratch = folder, job, ledger, scratch
        self._entries = _read_ledger(folder / ledger)
        self._written: dict[str, Path] = {}
        self._amended: set[str] = set()
        self._retired: list[str] = []
        self._copied: list[str] = []

    def open(self, name: str) -> BinaryIO:
        return self._written.setdefault(name, self._scratch / f"new-{len(self._written)}").open("wb")

    def write(self, contents: Mapping[str, bytes]) -> None:
        for name, content in contents.items():
            with self.open(name) as file:
                file.write(content)

    def amend(self, contents: Mapping[str, bytes]) -> None:
        """Write files that were made from the present ones. They hold any edits of those, and stay edited files."""
        self.write(contents)
        self._amended.update(contents)

    def alters(self, names: Iterable[str]) -> bool:
        """Whether any of the files is there, and is not among the written ones as it is."""
        present = {name: old for name in names if (old := checksum(self._folder / name))}
        return any(name not in self._written or checksum(self._written[name]) != old for name, old in present.items())

    def retire(self, names: Iterable[str]) -> None:
        """Take away those of the files that are there, since the change outdates them."""
        self._retired += [name for name in names if name not in self._written and (self._folder / name).is_file()]

    def keep_copies(self, names: Iterable[str]) -> None:
        """Keep those of the files that are there, whether or not they were edited."""
        self._copied += [name for name in names if (self._folder / name).is_file()]

    def apply(self) -> None:
        if not self._written:
            return
        folder, entries = self._folder, dict(self._entries)
        replaced: list[str] = []
        kept: list[str] = []
        for name, staged in self._written.items():
            check_replaceable(folder / name)
            old, new = checksum(folder / name), checksum(staged)
            untouched = entries.get(name) == [self._job, old]
            if untouched or name not in self._amended:
                entries[name] = [self._job, new]
            if os.path.lexists(folder / name):
                expendable = untouched or old in (new, _EMPTY) or name in self._amended
                (replaced if expendable and name not in self._copied else kept).append(name)
        for name in self._retired:
            untouched = entries.pop(name, [None, ""])[1] == checksum(folder / name)
            (replaced if untouched and name not in self._copied else kept).append(name)
        copies = {name: self._scratch / f"copy-{k}" for k, name in enumerate(self._copied) if name not in kept}
        for name, copy in copies.items():
            shutil.copy2(folder / name, copy)
        (self._scratch / "ledger").write_text(json.dumps(entries, indent=1, sort_keys=True) + "\n")
        with _signals_deferred():
            store = _new_store(folder) if kept or copies else folder
            _move_together(
                [
                    *((copy, store / name) for name, copy in copies.items()),
                    *((folder / name, store / name) for name in kept),
                    *((folder / name, self._scratch / f"old-{k}") for k, name in enumerate(replaced)),
                    *((staged, folder / name) for name, staged in self._written.items()),
                    (self._scratch / "ledger", folder / self._ledger),
                ]
            )
        self._tidy()
        self._tell([name for name in kept if name not in self._copied], store)

    def _tidy(self) -> None:
        """Removes the subfolders that retiring has emptied."""
        for name in self._retired:
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self._folder / parent).rmdir()

    def _tell(self, edited: Sequence[str], store: Path) -> None:
        if self._copied:
            _log.warning("%s held another design, which is now in %s.", self._folder, store)
        if self._retired:
            _log.warning(
                "Taken out of %s, since they came from what was replaced: %s. Export them again.",
                self._folder,
                ", ".join(self._retired),
            )
        if edited:
            _log.warning(
                "Moved to %s, since they were edited or this command has no record of writing them: %s.",
                store,
                ", ".join(edited),
            )


def _read_ledger(path: Path) -> dict[str, list[str | None]]:
    """Without a ledger that can be read, every file counts as the user's."""
    try:
        return {name: [job, digest] for name, (job, digest) in json.loads(path.read_bytes()).items() if digest}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _new_store(folder: Path) -> Path:
    store = next(path for number in count(1) if not os.path.lexists(path := folder / f"kept-{number}"))
    store.mkdir()
    return store


def _move_together(moves: Sequence[tuple[Path, Path]]) -> None:
    for done, (source, destination) in enumerate(moves):
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, destination)
        except OSError as error:
            for origin, moved in reversed(moves[:done]):
                os.replace(moved, origin)
            file = destination if source.parent.name.startswith(".estigen-") else source
            raise InputError(f"{file}: cannot be replaced ({error.strerror}). Close it or write elsewhere.") from error


@contextmanager
def _signals_deferred() -> Iterator[None]:
    # Only the main thread receives signals, or may set their handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda caught, _: received.append(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)
