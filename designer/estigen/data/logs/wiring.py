"""From one log to an estimator's input columns and reference, by a spec's expressions."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import sympy

from estigen.arrays import Bools, Floats, Ints
from estigen.data.logs.aliasing import aliasing
from estigen.data.logs.outliers import gross_rows, listing
from estigen.data.logs.witnesses import Series
from estigen.data.recordings import wrapped
from estigen.errors import InputError
from estigen.formats.channels import Channel, Log
from estigen.formats.resample import Held, TimedSignal, sampling_of, signals_of, uneven_sampling
from estigen.formats.timing import TimeChoice, time_channel
from estigen.spec.elements import flag_name
from estigen.spec.expressions import TIME, Parsed, names_in, parse
from estigen.spec.faults import SpecError, at_key
from estigen.spec.formulas import names_of
from estigen.spec.log_keys import ChannelKeys
from estigen.spec.operators import as_condition
from estigen.spec.schema import Spec

_Array = TypeVar("_Array", Floats, Bools)


@dataclass(frozen=True)
class Wiring:
    """Expressions over channels. `lags` are the samples by which a sensor follows its expression."""

    spec: Spec
    sensors: Mapping[str, sympy.Expr]
    valid_when: Mapping[str, sympy.Basic] = field(default_factory=dict)
    lags: Mapping[str, int] = field(default_factory=dict)
    targets: Mapping[str, sympy.Expr] = field(default_factory=dict)
    conditions: Mapping[str, sympy.Basic] = field(default_factory=dict)
    keep: sympy.Basic = sympy.true

    def channels_in(self, *expressions: sympy.Basic) -> list[str]:
        return sorted(names_of(*expressions) - {TIME.name, *self.spec.tables})

    @cached_property
    def channels(self) -> list[str]:
        groups = (self.sensors, self.valid_when, self.targets, self.conditions)
        return self.channels_in(self.keep, *(expression for group in groups for expression in group.values()))


def channel_symbol(spec: Spec, name: str) -> sympy.Symbol:
    """A channel by its name. A trailing space keeps it apart from the time `t` or a table of that name."""
    return sympy.Symbol(f"{name} " if name == TIME.name or name in spec.tables else name)


def wiring_of(spec: Spec) -> Wiring:
    """How `[logs]` feeds the sensors and targets: by their expressions, or with a model by their `log` keys."""
    keep = spec.logs.keep if spec.logs else None
    if not spec.from_logs:
        return _wiring_by_log_keys(spec, keep)
    lags = {name: int(sensor.previous) for name, sensor in spec.sensors.items()}
    formulas = spec.formulas
    numbers = {sympy.Symbol(name): sympy.Float(parameter.mean) for name, parameter in spec.parameters.items()}
    for name, sensor in formulas.sensors.items():
        if not sensor.delay.xreplace(numbers).is_Number:
            raise SpecError(f"sensors.{name}.delay", "on logs a delay cannot vary. Give a number of seconds")
        lags[name] += int(np.ceil(sensor.longest_delay / spec.sample_time - 1e-6))
    return Wiring(
        spec,
        {name: sensor.measures.xreplace(numbers) for name, sensor in formulas.sensors.items()},
        {name: formulas.sensors[name].valid_when.xreplace(numbers) for name in spec.flagged},
        lags,
        {name: target.xreplace(numbers) for name, target in formulas.targets.items()},
        {text: condition.xreplace(numbers) for text, condition in formulas.conditions.items()},
        spec.scope.condition(keep, "logs.keep").xreplace(numbers) if keep else sympy.true,
    )


def _wiring_by_log_keys(spec: Spec, keep: str | None) -> Wiring:
    """Without a `log` key, a sensor's channel has its name and holds its very value, as in a replay."""
    sensors = {name: channel_symbol(spec, sensor.log or name) for name, sensor in spec.sensors.items()}
    logged = {name: channel_symbol(spec, target.log) for name, target in spec.target_elements.items() if target.log}
    targets = logged or {name: channel_symbol(spec, name) for name in spec.target_elements}
    for name, channel in targets.items():
        if not logged and channel in sensors.values():
            raise SpecError(
                f"targets.{name}", f'the channel {name!r} is a sensor, not a reference. Name one with log = "channel"'
            )
    with at_key("logs.keep"):
        names = {name: Parsed(sympy.Symbol(name)) for name in names_in(keep or "1") if name not in ("and", "or", "not")}
        kept = as_condition(parse(keep, names).value) if keep else sympy.true
    lags = {name: int(sensor.previous) for name, sensor in spec.sensors.items() if sensor.log}
    return Wiring(spec, sensors, lags=lags, targets=targets, keep=kept)


@dataclass(frozen=True)
class Source:
    """A log or some rows of it, with what the spec says of its channels."""

    log: Log
    time: TimeChoice = None
    aliases: Mapping[str, ChannelKeys] = field(default_factory=dict)
    rows: tuple[int, int] | None = None
    max_gap: float | None = None

    def spellings(self, name: str) -> tuple[str, ...]:
        return (self.aliases[name].sources if name in self.aliases else ()) or (name.rstrip(),)

    def channels(self, names: Iterable[str]) -> dict[str, Channel]:
        found = {name: self.log.channel(*self.spellings(name)) for name in names}
        for name, channel in found.items():
            if {channel.name, *channel.aliases} & set(self.spellings(name)):
                continue
            # Letter case is forgiven, but `T` is not the time `t`, nor `P` a `p` that is in use.
            rivals = [
                other for other in found if found[other] is channel and other != name and other not in self.aliases
            ]
            if rivals or (len(name) == 1 and time_channel(self.log, channel, self.time) is channel):
                raise InputError(
                    f"{self.log.path}: no channel {name!r}. There is {channel.name!r}, but it has another use. "
                    "Check the name."
                )
        return found

    def signals(self, names: Iterable[str]) -> dict[str, TimedSignal]:
        signals = signals_of(self.log, self.channels(names), self.time, self.rows)
        for name, signal in signals.items():
            if keys := self.aliases.get(name):
                # The file may hold the code in single precision, or as a count times a factor.
                absent = [np.isclose(signal.values, code, rtol=1e-7, atol=0) for code in keys.missing]
                if keys.plausible:
                    absent += [signal.values < keys.plausible[0], signal.values > keys.plausible[1]]
                signals[name] = replace(
                    signal.without(np.any(absent, axis=0)) if absent else signal, average=keys.average
                )
        return signals

    def cells(self, name: str, signal: TimedSignal, rows: Ints) -> str:
        """Some rows of a signal, as a reader finds them in the file."""
        place = self.log.block_of(self.log.channel(*self.spellings(name))).place
        return listing(signal.values[rows], (place(int(row) + (self.rows or (0,))[0]) for row in rows))


class AlignedLog:
    """One source at the sample time. With `bridge`, as for a design, a sensor that loses a few values keeps its last
    one, and values that are no measurements are lost. Without, they stay. The `warnings` name them either way.
    """

    def __init__(self, wiring: Wiring, source: Source, bridge: bool) -> None:
        self._wiring, self._spec, self._bridge = wiring, wiring.spec, bridge
        self._flags = {
            name: flag_name(name)
            for name in self._spec.flagged
            if wiring.valid_when.get(name, sympy.true) == sympy.true and source.log.find(flag_name(name))
        }
        self.signals = source.signals([*wiring.channels, *self._flags.values()])
        self.measured = wiring.channels_in(*wiring.sensors.values(), *wiring.targets.values())
        groups = ((wiring.sensors, self._spec.sensors), (wiring.targets, self._spec.target_elements))
        self._angles = wiring.channels_in(*(e for group, keys in groups for n, e in group.items() if keys[n].wrap))
        self.warnings = [*self._screen(source), *self._aliased()]
        self._steady = wiring.channels_in(*(e for name, e in wiring.sensors.items() if name not in self._spec.flagged))
        # A model's sensor is due at every sample, and a flagged one whenever its flag says so.
        self._due = wiring.channels_in(*(wiring.sensors[name] for name in self._flags))
        self._due += [] if self._spec.from_logs else self._steady
        pacing = self._steady or list(self.signals)
        if not pacing:
            raise SpecError("sensors", "no sensor reads a channel of the logs. Name a channel in `measures`")
        paced, step_range = [self.signals[name] for name in pacing], self._spec.step_range
        self.sampling = (
            uneven_sampling(source.log.path, paced, step_range, source.max_gap)
            if step_range
            else sampling_of(source.log.path, paced, self._spec.sample_time, source.max_gap)
        )
        self.sampling.check_aligned(source.log.path, self.signals.values())
        clock = self.signals[pacing[0]].clock
        skipped = source.rows[0] * self._spec.sample_time if source.rows and not clock else 0.0
        self.times: Floats = self.sampling.times + (skipped - (clock.origin if clock else 0.0))
        self._held: dict[tuple[str, bool], Held] = {}

    def _screen(self, source: Source) -> Iterator[str]:
        series = {name: Series(each.times(self._spec.sample_time), each.values) for name, each in self.signals.items()}
        judged = [name for name in self.measured if not (name in source.aliases and source.aliases[name].plausible)]
        # A replay has no reference to tell a real pulse from a spike, and an angle jumps where it wraps.
        for name, rows in gross_rows(series, judged, codes_only=self._angles if self._bridge else series).items():
            signal, keys = self.signals[name], f"channels = {{ {name.rstrip()} = {{ %s }} }}"
            found = f"{signal.name!r} jumps far from its course: {source.cells(name, signal, rows)}."
            if self._bridge:
                self.signals[name] = signal.without(rows)
                yield (
                    f"{found} These values were taken as missing. If they are real, give the channel's range under "
                    f"[logs]: {keys % 'plausible = [low, high]'}."
                )
            else:
                yield (
                    f"{found} The estimator got these values as they are. If they stand for a missing value, empty "
                    "the cells, or list them as the channel's `missing` codes in the spec."
                )

    def _aliased(self) -> Iterator[str]:
        for name in self.measured:
            if name not in self._angles and (warning := aliasing(name, self.signals[name], self._spec.sample_time)):
                yield warning
            elif name in self._angles and self.signals[name].average:
                raise SpecError(
                    f"logs.channels.{name}.average", "an angle that wraps has no plain mean. Remove this key"
                )

    def held(self, name: str, bridge: bool) -> Held:
        key = name, bridge or self.signals[name].complete
        if key not in self._held:
            self._held[key] = self.sampling.hold(self.signals[name], bridge, name not in self._due)
        return self._held[key]

    def evaluate(self, expression: sympy.Basic, bridge: bool = True) -> Floats:
        """NaN wherever a channel that it uses has no value."""
        values = {sympy.Symbol(name): self.held(name, bridge).values for name in self._wiring.channels_in(expression)}
        if expression in values:
            return values[expression]
        if expression == sympy.true:
            return np.ones(len(self.times))
        from estigen.model.evaluator import Evaluator

        result: Floats = Evaluator([expression], self._spec.tables)({**values, TIME: self.times}, self.times.shape)[0]
        for channel in values.values():
            result[~np.isfinite(channel)] = np.nan
        return result

    def arrivals(self, expression: sympy.Basic) -> Held | None:
        """The slowest channel of an expression: the expression is new when that is."""
        held = [self.held(name, bridge=True) for name in self._wiring.channels_in(expression)]
        return max(held, key=lambda channel: channel.period, default=None)

    def inputs(self) -> Floats:
        """(samples, input columns), NaN where a sensor that should have a value has none."""
        columns = np.empty((len(self.times), len(self._spec.input_columns)))
        flags = iter(columns.T[len(self._spec.value_columns) :])
        if self._spec.step_range:
            steps = np.diff(self.sampling.times, prepend=0.0)
            columns[:, len(self._spec.sensors)] = np.where(self.sampling.starts, self._spec.sample_time, steps)
        for column, (name, sensor) in zip(columns.T, self._spec.sensors.items(), strict=False):
            values = self.evaluate(self._wiring.sensors[name], self._bridge and not sensor.intermittent)
            values = self._lagged(wrapped(values, *sensor.wrap) if sensor.wrap else values, name)
            if sensor.intermittent:
                valid = self._lagged(self._validity(name), name)
                if self._bridge or name not in self._flags:
                    valid = valid & np.isfinite(values)
                next(flags)[:] = valid
                # A bus holds the last value, and zero before the first.
                last = self._latest(valid | self.sampling.starts)
                values = np.where(valid[last], values[last], 0.0)
            column[:] = values
        return columns

    def unseen(self) -> Bools:
        """The samples before a sensor's channel starts, after it ends or in its gaps, unlike a few lost values."""
        unseen = np.zeros(len(self.times), dtype=bool)
        for name in self._steady:
            unseen |= ~self.held(name, self._bridge).covered
        return unseen

    def reference(self, expression: sympy.Basic) -> Floats:
        """A target only at the samples that bring a new value: one that is merely held would be a wrong label."""
        values, slowest = self.evaluate(expression, bridge=False), self.arrivals(expression)
        return np.where(np.isfinite(values) & (slowest.fresh if slowest else True), values, np.nan)

    def _validity(self, name: str) -> Bools:
        if name in self._flags:
            return self.held(self._flags[name], bridge=True).values > 0
        valid = self.evaluate(self._wiring.valid_when.get(name, sympy.true)) > 0
        slowest, period = self.arrivals(self._wiring.sensors[name]), self._spec.sensors[name].period
        if period and slowest and slowest.period > 0.75 * period:
            valid &= slowest.fresh
        elif period and self._spec.step_range:
            ticks = np.floor((self.times - self.times[self._latest(self.sampling.starts)]) / period + 1e-6)
            valid &= self.sampling.starts | (np.diff(ticks, prepend=0) > 0)
        elif period:
            # The logger repeated the value, so the arrivals follow from the period.
            ages = np.arange(len(valid)) - self._latest(self.sampling.starts)
            ticks = np.floor(np.stack([ages, ages - 1]) * self._spec.sample_time / period + 1e-6)
            valid &= ticks[0] > ticks[1]
        return valid

    def _lagged(self, values: _Array, name: str) -> _Array:
        if not (lag := self._wiring.lags.get(name, 0)):
            return values
        rows = np.maximum(np.arange(len(values)) - lag, self._latest(self.sampling.starts))
        lagged: _Array = values[rows]
        return lagged

    @staticmethod
    def _latest(marks: Bools) -> Ints:
        return np.maximum.accumulate(np.where(marks, np.arange(len(marks)), 0))


_SAME_UNITS = (
    "°c degc c ℃ celsius gradc", "°f degf", "k kelvin", "v volt volts", "a amp amps ampere", "s sec seconds",
    "rpm 1/min u/min min-1 rev/min r/min", "% percent pct", "° deg degree degrees", "km/h kph", "nm n*m n·m n.m",
)  # fmt: skip


def units_differ(first: str, second: str) -> bool:
    """Whether two units are both stated, and are not spellings of one."""
    a, b = (re.sub(r"[\s^]", "", unit).strip("-") for unit in (first, second))
    if not a or not b:
        return False
    if a.casefold() == b.casefold():
        return {a[0], b[0]} == {"m", "M"}
    return not any({a.casefold(), b.casefold()} <= set(spellings.split()) for spellings in _SAME_UNITS)
