"""Where results may go. A command checks its outputs here before it starts to work."""

import errno
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from estigen.errors import InputError

DESIGN_FILE = "design.json"

_PROBE_BYTES = 1 << 16
"""Less than any build, discovery or sweep writes."""


def code_files(name: str) -> list[str]:
    return [f"{name}.h", f"{name}.c", f"{name}.onnx"]


def build_files(name: str) -> list[str]:
    return [*code_files(name), DESIGN_FILE, "verification.npz", "metrics.json", "report.html"]


def export_files(name: str) -> dict[str, list[str]]:
    """The files of each export. The first is one that a user would not write by hand."""
    calibration = (".a2l", ".h", ".c", "_calibration.h", "_calibration.c")
    board = [f"mps2-an386/{file}" for file in ("port.c", "link.ld", f"{name}.elf")]
    return {
        "fmi2": [f"{name}_fmi2.fmu"],
        "fmi3": [f"{name}_fmi3.fmu"],
        "a2l": [f"calibration/{name}{ending}" for ending in calibration],
        "firmware": [f"firmware/{file}" for file in ("estigen_hil_design.c", "estigen_hil.h", "estigen_hil.c", *board)],
        "model": [f"{name}_model.json", *code_files(f"{name}_model")],
    }


def design_files(name: str) -> list[str]:
    return [*build_files(name), *(file for files in export_files(name).values() for file in files)]


def exports_in(folder: Path, name: str) -> list[str]:
    """The files of those exports of `name` that the folder holds."""
    return [file for files in export_files(name).values() if (folder / files[0]).is_file() for file in files]


def design_name(folder: Path) -> str | None:
    """The name of the design in the folder, if it holds one."""
    path = folder / DESIGN_FILE
    try:
        name = json.loads(path.read_bytes())["spec"]["name"] if path.is_file() else ""
        return name if re.fullmatch(r"\w+", name) else None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def check_folder(folder: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Refuses a folder into which these files cannot be written, or not without harm to an input."""
    inputs, paths = list(inputs), [folder / name for name in names]
    for parent in dict.fromkeys([folder, *(path.parent for path in paths)]):
        check_writable(parent)
    for path in paths:
        _check_no_input(path, inputs)
        check_replaceable(path)


def check_folder_without_design(folder: Path, names: Sequence[str], inputs: Iterable[Path]) -> None:
    """The same for results that are no part of a design, and must not replace one's report."""
    check_folder(folder, names, inputs)
    for name in names:
        check_no_design(folder / name)


def check_file(path: Path, inputs: Iterable[Path]) -> None:
    """The same for one file, which must not be part of a design either."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name the file to write.")
    if path.exists() and not path.is_file():
        return
    _check_no_input(path, inputs)
    check_no_design(path)
    check_writable(path.resolve().parent if path.is_symlink() else path.parent)


def check_no_design(path: Path) -> None:
    # An export lies up to two folders below its design.
    for folder in path.resolve().parents[:3]:
        if name := design_name(folder):
            check_apart_from_design(path, folder, name)


def check_apart_from_design(path: Path, folder: Path, name: str) -> None:
    """Refuses a path that the design `name` in `folder` has or may get. Windows and macOS ignore the case."""
    target, home = (Path(str(each.resolve()).casefold()) for each in (path, folder))
    for file in (home / file.casefold() for file in (*design_files(name), ".estigen.json", ".estigen.lock")):
        if file.is_relative_to(target) or target.is_relative_to(file):
            raise InputError(
                f"{path}: the output would overwrite a part of the design in {folder}. Choose another output path."
            )


def check_replaceable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: a folder or a device has the name of this output file. Write elsewhere.")


def check_writable(folder: Path) -> None:
    """Tries it out, since permission bits say nothing of a read-only mount or a full disk. Nothing is left behind."""
    with naming_write_errors(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"{nearest}: a file is in the way. Give a folder for the output.")
        probe = nearest / f".estigen-{uuid.uuid4().hex[:12]}"
        try:
            probe.write_bytes(bytes(_PROBE_BYTES))
        finally:
            probe.unlink(missing_ok=True)


def disk_is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def naming_write_errors(place: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if disk_is_full(error):
            raise InputError(f"{place}: the disk is full. Free some space, or write elsewhere.") from error
        raise InputError(f"{place}: cannot write there ({error.strerror}). Choose another output path.") from error


def _check_no_input(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path}: the output would overwrite an input. Choose another output path.")
