"""Runs import-linter. On an editable install it finds every source root only once `estigen` has been imported."""

from importlib import import_module

from importlinter.cli import lint_imports

import_module("estigen")
raise SystemExit(lint_imports(no_cache=True))
