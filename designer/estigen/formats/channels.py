"""What every reader returns: named channels, in blocks that share their rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from estigen.arrays import Floats
from estigen.errors import InputError, suggest

Kind = Literal["number", "stamp", "text", "array"]
Place = Callable[[int], str]


def sample_place(row: int) -> str:
    return f"row {row} (counted from 0)"


@dataclass(frozen=True, eq=False)
class Channel:
    """One signal. It is converted only when used, so a flaw in an unused channel stops nothing.

    `values` is float64, NaN where there is none; clock and date stamps are seconds. `aliases` are the other spellings
    that the file gives it, such as the name without its group. An `array` has too many columns to list, and a `shape`.
    """

    name: str
    read: Callable[[], Floats]
    unit: str = ""
    kind: Kind = "number"
    aliases: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()

    @cached_property
    def values(self) -> Floats:
        return np.asarray(self.read(), dtype=np.float64)


@dataclass(frozen=True, eq=False)
class ChannelGroup:
    """Channels of equal length. `clock` is their time where the format defines one; `place` names a row in messages.

    A `default_clock` yields to a time channel among the block's own. `untimed` says why the rows are not in time.
    """

    channels: tuple[Channel, ...]
    rows: int
    clock: Channel | None = None
    place: Place = sample_place
    default_clock: Channel | None = None
    untimed: str = ""

    def mapped(self, change: Callable[[Channel], Channel]) -> "ChannelGroup":
        changed = {channel: change(channel) for channel in self.channels}
        clock, default = (each and changed.get(each, each) for each in (self.clock, self.default_clock))
        return replace(self, channels=tuple(changed.values()), clock=clock, default_clock=default)


@dataclass(frozen=True)
class Contents:
    """A file's blocks, and sentences about whatever the reader left out."""

    blocks: Sequence[ChannelGroup]
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Log:
    path: Path
    blocks: tuple[ChannelGroup, ...]
    notes: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Channel]:
        return (channel for block in self.blocks for channel in block.channels)

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self]

    def block_of(self, channel: Channel) -> ChannelGroup:
        return next(block for block in self.blocks if channel in block.channels)

    def find(self, name: str) -> Channel | None:
        """The channel of that name; failing that, the one that differs only in letter case, spaces or underscores."""
        loose = folded(name)
        tests: list[Callable[[Channel], bool]] = [
            lambda channel: name == channel.name,
            lambda channel: name in channel.aliases,
            lambda channel: any(loose == folded(spelling) for spelling in (channel.name, *channel.aliases)),
        ]
        for test in tests:
            found = [channel for channel in self if test(channel)]
            if len(found) > 1:
                names = ", ".join(repr(channel.name) for channel in found[:10])
                raise InputError(f"{self.path}: {name!r} fits several channels: {names}. Give one of these names.")
            if found:
                return found[0]
        return None

    def channel(self, *names: str) -> Channel:
        """The first of the alternative names that the file has."""
        for name in names:
            if found := self.find(name):
                return found
        spellings = dict.fromkeys(spelling for channel in self for spelling in (channel.name, *channel.aliases))
        advice = suggest(names[0], spellings)
        if not advice.startswith("Did"):
            advice = suggest(names[0], self.names)
        raise InputError(" ".join([f"{self.path}: no channel {' or '.join(map(repr, names))}.", advice, *self.notes]))


def folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def with_unique_names(blocks: Sequence[ChannelGroup]) -> tuple[ChannelGroup, ...]:
    """Number the channels that share a name, as `V#1` and `V#2`. The bare name is then ambiguous, and refused."""
    counts = Counter(channel.name for block in blocks for channel in block.channels)
    seen: Counter[str] = Counter()

    def numbered(channel: Channel) -> Channel:
        if counts[channel.name] == 1:
            return channel
        seen[channel.name] += 1
        while f"{channel.name}#{seen[channel.name]}" in counts:
            seen[channel.name] += 1
        return replace(channel, name=f"{channel.name}#{seen[channel.name]}", aliases=(channel.name, *channel.aliases))

    return tuple(block.mapped(numbered) for block in blocks)


def refusing(message: str) -> Callable[[], Floats]:
    """The `read` of a channel that holds no numbers."""

    def read() -> Floats:
        raise InputError(message)

    return read
