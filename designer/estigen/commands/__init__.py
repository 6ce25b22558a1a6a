"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from estigen.commands.build import build_command
from estigen.commands.discover import discover_command
from estigen.commands.export import export_command
from estigen.commands.init import init_command
from estigen.commands.inspect import inspect_command
from estigen.commands.place import place_command
from estigen.commands.run import run_command
from estigen.commands.simulate import simulate_command
from estigen.commands.sweep import sweep_command
from estigen.commands.terminal import progress, say
from estigen.commands.verify import verify_command
from estigen.destinations import disk_is_full
from estigen.errors import InputError, NoResultError

_NO_MEMORY = ("Cannot allocate memory", "failed to map segment", "can't start new thread", "bad_alloc")
"""How the system, the loader, Python's threads and C++ libraries say it."""

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    init_command,
    build_command,
    verify_command,
    export_command,
    run_command,
    simulate_command,
    discover_command,
    inspect_command,
    sweep_command,
    place_command,
):
    app.command(command.__name__.removesuffix("_command"))(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"estigen {version('estigen')}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
) -> None:
    """From a plant spec or recorded data to verified C and ONNX estimators."""
    context.with_resource(progress(quiet))


def main() -> None:
    # The libraries load a million objects that live to the end. Searching them for garbage takes most of a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="estigen")
    except (InputError, NoResultError) as error:
        say(f"error: {error}", error=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception as error:
        if (cause := _cause_of(error)) is None:
            raise
        say(f"error: {cause}", error=True)
        sys.exit(2)


def _cause_of(error: Exception) -> str | None:
    """What the computer has refused, or None for a fault of this program."""
    if isinstance(error, MemoryError) or any(words in str(error) for words in _NO_MEMORY):
        return "the memory ran out. Give fewer or shorter scenarios or logs, or use a computer with more memory."
    if not isinstance(error, OSError):
        return None
    if disk_is_full(error):
        # An output names itself when it cannot be written.
        place = error.filename or "the temporary folder or the standard output"
        return f"{place}: the disk is full. Free some space, or set TMPDIR to a folder on another disk."
    return f"{error.filename}: {error.strerror}." if error.filename else str(error)
