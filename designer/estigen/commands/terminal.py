"""What the commands print: results on the standard output, and progress and errors on the standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import typer


def printable(text: str) -> str:
    """A name or a unit from a file must not steer the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def say(text: str, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    typer.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Never wrapped or shortened to the terminal's width: names and figures are there to be copied."""
    from rich.cells import cell_len

    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip())


class _Progress(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"warning: {record.getMessage()}", error=True)
        else:
            self._show(printable(record.getMessage()))


@contextmanager
def progress(quiet: bool) -> Iterator[None]:
    """Shows what the package logs: as a spinner on a terminal, and otherwise as a line now and then."""
    logger = logging.getLogger("estigen")
    with ExitStack() as stack:
        handler = _Progress(stack.enter_context(_spinner()) if sys.stderr.isatty() and not quiet else _lines())
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING if quiet else logging.INFO)
        yield


@contextmanager
def _spinner() -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")
    with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()):
        yield lambda message: spinner.update(text=Text(message))


def _lines() -> Callable[[str], None]:
    """Work that ends within two seconds shows nothing, so that an error about bad input stands alone."""
    start = last = time.monotonic()

    def show(message: str) -> None:
        nonlocal last
        if (now := time.monotonic()) - start > 2 and now - last > 0.5:
            last = now
            say(f"[{now - start:3.0f} s] {message}", error=True)

    return show
