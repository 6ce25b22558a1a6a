"""The keys of `[logs]`."""

import glob
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from estigen.spec.dialect_keys import DialectKeys
from estigen.spec.values import Entry, Flag, Formula, Interval, Number, Positive, Whole

_Item = TypeVar("_Item")
OneOrMore = Annotated[
    tuple[_Item, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


class ChannelKeys(Entry):
    """The names that a channel has in the files, which of its values are none, and whether a sample averages it."""

    sources: OneOrMore[str] = Field(default=(), alias="from")
    missing: OneOrMore[Number] = ()
    plausible: Interval | None = None
    average: Flag = False

    @model_validator(mode="before")
    @classmethod
    def _bare_names(cls, value: Any) -> Any:
        return {"from": value} if isinstance(value, str | list) else value


class LogFile(DialectKeys):
    """A file or a pattern, relative to the spec; optionally the rows `[first, end)`, and channel names of its own."""

    file: str
    rows: tuple[Whole, Whole] | None = None
    channels: dict[str, ChannelKeys] = Field(default_factory=dict)

    def matches(self, folder: Path) -> list[str]:
        names = [self.file] if (folder / self.file).is_file() else glob.glob(self.file, root_dir=folder, recursive=True)
        # Excel keeps a lock file, ~$name.xlsx, beside an open workbook.
        return sorted(name for name in names if (folder / name).is_file() and not Path(name).name.startswith("~$"))

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _rows_in_order(self) -> Self:
        if self.rows and not 0 <= self.rows[0] < self.rows[1]:
            raise ValueError(f"rows = {list(self.rows)} holds no row. Write [first, end] with 0 <= first < end")
        return self


class Logs(DialectKeys):
    train: OneOrMore[LogFile] = ()
    test: OneOrMore[LogFile] = ()
    time: str | Literal[False] | None = None
    max_gap: Positive | None = None
    channels: dict[str, ChannelKeys] = Field(default_factory=dict)
    keep: Formula | None = None

    def aliases(self, own: dict[str, ChannelKeys]) -> dict[str, ChannelKeys]:
        """The channels with a file's own names, which keep the other shared keys unless they state theirs."""
        return self.channels | {
            name: self.channels.get(name, channel).model_copy(
                update={key: value for key, value in channel if value or key == "sources"}
            )
            for name, channel in own.items()
        }
