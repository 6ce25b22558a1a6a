"""The two ways in which a job ends without a result."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, the key or line, the cause and the remedy. Exit status 2."""


class NoResultError(RuntimeError):
    """The input is valid, but no acceptable result exists or a check failed. Exit status 1."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a misspelt one."""
    names = list(known)
    by_folded = {candidate.casefold(): candidate for candidate in names}
    if near := get_close_matches(name.casefold(), by_folded, n=3):
        return "Did you mean " + " or ".join(repr(by_folded[match]) for match in near) + "?"
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Choose from: {shown}." if names else "None is defined."
