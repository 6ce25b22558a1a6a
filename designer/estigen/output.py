"""Writing results so that a failure or an interruption leaves the previous ones whole."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from estigen.errors import InputError


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Put all the files into the folder, or none. Other files in it are not touched."""
    with staged(folder) as stage:
        for name, content in contents.items():
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).write_bytes(content)


def check_apart(output: Path, *inputs: Path) -> None:
    if output.exists() and any(source.exists() and output.samefile(source) for source in inputs):
        raise InputError(f"{output}: the output would overwrite an input. Choose another output path.")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` together when the block ends without an error."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".estigen-", dir=folder)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror}). Choose another output path.") from error
    with scratch:
        new, previous = Path(scratch.name, "new"), Path(scratch.name, "previous")
        new.mkdir()
        previous.mkdir()
        yield new
        with _signals_deferred():
            _swap(new, folder, previous)


def _swap(new: Path, folder: Path, previous: Path) -> None:
    sources = sorted(path for path in new.rglob("*") if path.is_file())
    moves: list[tuple[Path, Path]] = []
    for index, source in enumerate(sources):
        destination = folder / source.relative_to(new)
        if destination.exists() and not destination.is_file():
            raise InputError(f"{destination}: a folder or a device has the name of this output file. Write elsewhere.")
        if destination.exists():
            moves.append((destination, previous / str(index)))
        moves.append((source, destination))
    for done, (source, destination) in enumerate(moves):
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, destination)
        except OSError as error:
            for origin, moved in reversed(moves[:done]):
                os.replace(moved, origin)
            raise InputError(
                f"{folder}: cannot replace {error.filename} ({error.strerror}). Close it or write elsewhere."
            ) from error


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
