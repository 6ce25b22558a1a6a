"""Messages about a bad spec: the key, the cause and the remedy."""

import typing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from estigen.errors import InputError, suggest
from estigen.spec.operators import ExpressionError


class SpecError(InputError):
    """A fault at one key of a spec. `naming_file` adds the file."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(key, message)

    def __str__(self) -> str:
        key, message = self.args
        return f"{key}: {message}" + ("" if message.endswith((".", "?")) else ".")


@contextmanager
def at_key(key: str) -> Iterator[None]:
    try:
        yield
    except ExpressionError as error:
        raise SpecError(key, str(error)) from error


@contextmanager
def naming_file(source: object) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise InputError(f"{source}: {error}") from error


_EXPECTED = {
    "float_type": "a number, without quotes and with a decimal point",
    "finite_number": "a finite number",
    "int_type": "a whole number",
    "bool_type": "true or false, without quotes",
    "string_type": "text in quotes",
    "tuple_type": "a list, [...]",
    "dict_type": "a table, { key = value }",
    "model_type": "a table, { key = value }",
}
_RANGES = {
    "greater_than": "more than {gt:g}",
    "greater_than_equal": "{ge:g} or more",
    "less_than_equal": "no more than the limit of {le:,}",
    "literal_error": "{expected}",
}


def explain(failure: ValidationError, root: type[BaseModel]) -> SpecError:
    """The one fault to tell the user of. A misspelt key comes first, since it also makes the right one go missing."""
    error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    # Pydantic adds the branch of a union, such as `tuple[...]`, to the path.
    path = [part for part in error["loc"] if not str(part).startswith(("tuple[", "function-", "literal["))]
    path = path[:-1] if path[-2:] in (["time", "str"], ["shift", "bool"]) else path
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    return SpecError(key or "top level", _cause(error, root, path))


def _cause(error: ErrorDetails, root: type[BaseModel], path: Sequence[str | int]) -> str:
    kind, context, found = error["type"], error.get("ctx", {}), repr(error["input"])[:60]
    if kind == "extra_forbidden":
        if path[-1] in _keys_at(root, []):
            return "this key belongs at the top level. Move it above the first [table]"
        return f"unknown key. {suggest(str(path[-1]), _keys_at(root, path[:-1]))}"
    if kind == "missing":
        return "this is missing. Add it"
    if kind == "value_error":
        return str(context["error"])
    if kind == "too_short":
        return "this is empty. Add at least one entry"
    if kind in ("too_long", "string_too_long"):
        return f"its length is past the limit of {context['max_length']:,}. Shorten it"
    if kind in _RANGES:
        return f"found {found}. Give {_RANGES[kind].format(**context)}"
    return f"found {found}. Give {_EXPECTED[kind]}" if kind in _EXPECTED else f"found {found}. {error['msg']}"


def _keys_at(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    if not path:
        return list(fields)
    annotation = fields[str(path[0])]
    # After a table of named entries comes the user's name, and after a list an index.
    skip = 2 if typing.get_origin(annotation) is dict or (path[1:] and isinstance(path[1], int)) else 1
    return _keys_at(next(_models_in(annotation)), path[skip:])


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
