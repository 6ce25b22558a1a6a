"""Libraries that only some users install."""

from importlib import import_module
from typing import Any

from estigen.hil.errors import SetupError


def optional(module: str, extra: str) -> Any:
    """The module, or an error that names the pip extra which brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise SetupError(f"This needs {package}. Install it with `pip install 'estigen[{extra}]'`.") from error
