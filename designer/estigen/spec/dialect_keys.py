"""The keys that say how a file is written."""

from typing import Annotated

from pydantic import AfterValidator, Field

from estigen.formats.dialect import Dialect, Mark, separator_of
from estigen.spec.values import Entry, Whole


class DialectKeys(Entry):
    """The keys of each table that names a file."""

    separator: Annotated[str, AfterValidator(separator_of)] | None = None
    decimal: Mark | None = None
    header_row: Annotated[Whole, Field(ge=0)] | None = None

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.separator, self.decimal, self.header_row)
