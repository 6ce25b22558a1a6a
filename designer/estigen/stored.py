"""The JSON files that estigen writes, and reading those that have a `format_version`."""

import json
import re
from collections.abc import Callable, Mapping
from math import isfinite
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from estigen.errors import InputError

Content = dict[str, Any]
Migrations = Mapping[int, Callable[[Content], Content]]
"""For each earlier version, the function that gives the content of the next."""

_LONGEST_ROW = 160


def json_bytes(content: Any, *, keep_non_finite: bool = False) -> bytes:
    """JSON for people and for diffs: indented, with each list of numbers and each short entry of a list on one line.

    NaN and infinity become null, since JSON has neither. `keep_non_finite` writes them as Python reads them back.
    """

    def text(value: Any, indent: str) -> str:
        inner = indent + "  "
        if isinstance(value, Mapping) and value:
            items = (f"{inner}{json.dumps(key)}: {text(item, inner)}" for key, item in value.items())
            return "{\n" + ",\n".join(items) + f"\n{indent}}}"
        if isinstance(value, list | tuple):
            if not any(isinstance(item, Mapping | list | tuple | str) for item in value):
                return "[" + ", ".join(text(item, inner) for item in value) + "]"
            return "[\n" + ",\n".join(inner + row(item, inner) for item in value) + f"\n{indent}]"
        return "null" if isinstance(value, float) and not (isfinite(value) or keep_non_finite) else json.dumps(value)

    def row(value: Any, indent: str) -> str:
        lines = text(value, indent)
        joined = re.sub(r",\n *", ", ", re.sub(r"(?<!,)\n *", "", lines))
        return joined if len(joined) <= _LONGEST_ROW else lines

    return (text(content, "") + "\n").encode()


def read_versioned(path: Path, version: int, migrations: Migrations, remedy: str) -> Content:
    """The file's content, brought up to `version`. `remedy` is the sentence that ends a message about a bad file."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {remedy}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}). {remedy}") from error
    if not isinstance(content, dict) or "format_version" not in content:
        raise InputError(f"{path}: it has no format_version. {remedy}")
    found = content["format_version"]
    if type(found) is not int or found not in (version, *migrations):
        advice = "Upgrade estigen." if type(found) is int and found > version else remedy
        raise InputError(f"{path}: format_version is {found!r}, and this estigen reads up to {version}. {advice}")
    try:
        for earlier in range(found, version):
            content = migrations[earlier](content) | {"format_version": earlier + 1}
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise bad_content(path, error, remedy) from error
    return dict(content)


def bad_content(path: Path, error: Exception, remedy: str) -> InputError:
    """The error for a file whose content raised `error` when it was used. It names the key if that is known."""
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        return InputError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}. {remedy}")
    return InputError(f"{path}: its parts do not fit together ({error}). {remedy}")
