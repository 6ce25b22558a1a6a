"""A TOML file, or its content as a mapping, to a validated spec."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from estigen.errors import InputError
from estigen.spec import limits
from estigen.spec.checks import check
from estigen.spec.faults import explain, naming_file
from estigen.spec.linked_files import with_linked_files
from estigen.spec.schema import Spec


def read_spec(path: Path) -> Spec:
    return spec_from(read_document(path), path)


def read_document(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise InputError(f"{path}: it is past the limit of {limits.FILE_BYTES:,} bytes. Move tables to files.")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a spec file.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8, as TOML must be. Save the file as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: not valid TOML: {error}{_quoted_line(text, error)}. Check for straight quotes, plain spaces, "
            "a point in decimals, a { ... } on one line, and each key given once."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: a value is nested too deeply or is too long. Simplify it.") from error


def _quoted_line(text: str, error: tomllib.TOMLDecodeError) -> str:
    """The line at fault, with what cannot be seen, such as a no-break space, spelt out."""
    place = re.search(r"at line (\d+)", str(error))
    return ", in " + repr(text.split("\n")[int(place[1]) - 1].strip()[:100]) if place else ""


def spec_from(document: Mapping[str, Any], source: Path) -> Spec:
    """Validate a spec's content. `source` is the file that messages name, and that its paths are relative to."""
    with naming_file(source):
        spec = _validated(document)
        if (complete := with_linked_files(spec, source.parent)) is not None:
            spec = _validated(complete)
        check(spec)
    return spec


def document_of(spec: Spec) -> dict[str, Any]:
    """The content from which `spec_from` makes this spec again, with no other file needed."""
    return spec.model_dump(mode="json", exclude_defaults=True)


def _validated(document: Mapping[str, Any]) -> Spec:
    try:
        return Spec.model_validate(document)
    except ValidationError as failure:
        raise explain(failure, Spec) from None
