"""The one compiler driver: `$CC`, else `cc`, `gcc` or `clang`, else the ziglang package."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from estigen.hil.errors import RunnerError, SetupError

PORTABLE = ("-std=c99", "-ffp-contract=off")
"""With these, every compiler and core gives the same bits."""

STRICT = ("-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Werror")
"""The warnings that generated code is free of."""

_SECONDS = 300
_SHOWN_LINES = 12


def zig_compiler() -> list[str]:
    """The command of the compiler for every cross target."""
    if find_spec("ziglang") is None:
        raise SetupError("The ziglang compiler is not installed. Install it with `pip install 'estigen[ecu]'`.")
    return [sys.executable, "-m", "ziglang", "cc"]


def host_compiler() -> list[str]:
    if setting := os.environ.get("CC", "").strip():
        return _command_in(setting)
    if found := next(filter(shutil.which, ("cc", "gcc", "clang")), None):
        return [found]
    if find_spec("ziglang") is None:
        raise RunnerError("No C compiler was found. Set CC to one, or get one with `pip install 'estigen[ecu]'`.")
    return zig_compiler()


def _command_in(setting: str) -> list[str]:
    """A program and its options. The program's path may hold spaces, with or without quotes."""
    ends = [len(setting), *(gap.start() for gap in reversed(list(re.finditer(r"\s+", setting))))]
    end = next((end for end in ends if shutil.which(setting[:end])), 0)
    try:
        words = shlex.split(setting[end:], posix=os.name == "posix")
    except ValueError as error:
        raise RunnerError(f"CC is {setting}, which names no program, or has a lone quote. Correct it.") from error
    # Split by the rules of Windows, which keep backslashes, a word keeps its quotes too.
    words = words if os.name == "posix" else [word.strip('"') for word in words]
    program, *options = [setting[:end], *words] if end else words
    if shutil.which(program) is None:
        raise RunnerError(f"CC is {setting}, which names no program here. Correct or unset CC.")
    # The compiler runs in a scratch folder, where a relative path would lead nowhere.
    return [os.path.abspath(program) if os.path.dirname(program) else program, *options]


def _zig_cache(folder: Path) -> dict[str, str]:
    """Zig cannot compile without a cache, which it keeps in the home folder. That may be read-only."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "zig").absolute()
    nearest = next(filter(os.path.exists, (usual, *usual.parents)))
    writable = os.path.isdir(nearest) and os.access(nearest, os.W_OK)
    return {} if writable else {"ZIG_GLOBAL_CACHE_DIR": str(folder / "zig-cache")}


def compile_c(
    folder: Path, files: Mapping[str, bytes], output: str, flags: Sequence[str], compiler: Sequence[str] | None = None
) -> Path:
    """Write the files into a scratch folder, and build `output` there from those that end in `.c`."""
    for name, content in files.items():
        (folder / name).write_bytes(content)
    sources = [name for name in files if name.endswith(".c")]
    command = [*(compiler or host_compiler()), *PORTABLE, *flags, *sources, "-o", output]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={**_zig_cache(folder), **os.environ},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise RunnerError(f"The compiler had not finished after {_SECONDS} s: {shlex.join(command)}") from error
    except OSError as error:
        raise RunnerError(f"The compiler {command[0]} does not start: {error.strerror}.") from error
    if done.returncode or not (folder / output).exists():
        messages = "\n".join((done.stderr or done.stdout).splitlines()[:_SHOWN_LINES])
        raise RunnerError(f"The C does not compile with {shlex.join(command)}\n{messages}")
    return folder / output
