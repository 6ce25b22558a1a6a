"""The one compiler driver: `$CC`, else `cc`, else the ziglang package."""

import os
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
    if command := shlex.split(os.environ.get("CC", ""), posix=os.name == "posix"):
        if shutil.which(command[0]) is None:
            raise RunnerError(f"CC names {command[0]!r}, which is not a program here. Correct or unset CC.")
        return command
    if shutil.which("cc"):
        return ["cc"]
    if find_spec("ziglang") is None:
        raise RunnerError("No C compiler was found. Set CC to one, or get one with `pip install 'estigen[ecu]'`.")
    return zig_compiler()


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
