"""A TOML file, or its content as a mapping, to a validated spec."""

import io
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from estigen.errors import InputError
from estigen.spec import limits
from estigen.spec.checks import check
from estigen.spec.elaboration import elaborated, folded
from estigen.spec.faults import explain, naming_file
from estigen.spec.linked_files import BACKSLASH_ADVICE, check_paths, linked_paths, with_linked_files
from estigen.spec.schema import Spec


def read_spec(path: Path) -> Spec:
    return spec_from(read_document(path), path)


def read_spec_and_inputs(path: Path) -> tuple[Spec, list[Path]]:
    """The spec, and every file that it is made from, which no output may replace."""
    document = read_document(path)
    return spec_from(document, path), [path, *linked_paths(Spec.model_validate(document), path.parent)]


def read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a spec file.") from error
    if len(content) > limits.FILE_BYTES:
        raise InputError(f"{path}: it is past the limit of {limits.FILE_BYTES:,} bytes. Move tables to files.")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8, as TOML must be. Save the file as UTF-8.") from error
    return document_from(text, path)


def document_from(text: str, source: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source}: not valid TOML: {_explained(text, error)}") from error
    except RecursionError as error:
        raise InputError(f"{source}: a value is nested too deeply. Simplify it.") from error
    except ValueError as error:
        raise InputError(f"{source}: a whole number has too many digits. Write it with an exponent.") from error


def _explained(text: str, error: tomllib.TOMLDecodeError) -> str:
    """With the line at fault, in which what cannot be seen, such as a no-break space, is spelt out."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
    quoted = ", in " + repr(line[:100]).replace("\\\\", "\\") if place else ""
    if re.match(r"Unescaped '\\'|Invalid hex value|Escaped character", str(error)):
        return f"{error}{quoted}. {BACKSLASH_ADVICE}."
    return (
        f"{error}{quoted}. Check for straight quotes, plain spaces, a point in decimals, a {{ ... }} on one line, "
        "and each key given once."
    )


def spec_from(document: Mapping[str, Any], source: Path) -> Spec:
    """Validate a spec's content. `source` is the file that messages name, and that its paths are relative to."""
    with naming_file(source):
        spec = _validated(document)
        check_paths(spec)
        if (complete := with_linked_files(spec, source.parent)) is not None:
            spec = _validated(complete)
        spec = elaborated(spec).with_pseudo_sensors(apart=True)
        check(spec)
    return spec


def document_of(spec: Spec) -> dict[str, Any]:
    """The content from which `spec_from` makes this spec again, with no other file needed."""
    return folded(spec.with_pseudo_sensors(apart=False))


def _validated(document: Mapping[str, Any]) -> Spec:
    try:
        return Spec.model_validate(document)
    except ValidationError as failure:
        raise explain(failure, Spec) from None
