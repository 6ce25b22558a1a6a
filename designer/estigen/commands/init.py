"""`estigen init`."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from estigen.commands.terminal import say
from estigen.errors import InputError, suggest


def init_command(
    name: Annotated[str, typer.Argument(help="The estimator's name. The spec is written to NAME.toml.")],
    example: Annotated[str | None, typer.Option("--from", help="The example to start from, such as throttle.")] = None,
) -> None:
    """Write a commented spec to start from."""
    from estigen.codegen.errors import CodegenError
    from estigen.codegen.names import check_names
    from estigen.output import create_file

    examples = {
        Path(file.name).stem: file for file in files("estigen.examples").iterdir() if file.name.endswith(".toml")
    }
    path = Path(name.removesuffix(".toml") + ".toml")
    example = example.removesuffix(".toml") if example else path.stem if path.stem in examples else "starter"
    if example not in examples:
        raise InputError(f"There is no example {example!r}. {suggest(example, sorted(examples))}")
    try:
        check_names(path.stem, [], [])
    except CodegenError as error:
        raise InputError(f"{path}: {error}") from error
    text = re.sub(r'(?m)^name = "\w+"', f'name = "{path.stem}"', examples[example].read_text(encoding="utf-8"), count=1)
    create_file(path, text.encode())
    say(f"Wrote {path}. Build it with: estigen build {path} -o out")
