"""A discovered plant as `plant.toml`, which `estigen build` takes as it is."""

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np
import sympy

from estigen.arrays import Floats
from estigen.codegen.names import reserved
from estigen.identify.discovery.field_spec import FieldLayout, varies_in_space
from estigen.identify.discovery.result import Discovery, Record, times
from estigen.identify.discovery.spec_parts import Entry, excitation, rounded, toml
from estigen.identify.discovery.terms import TIME, Quantity
from estigen.templates import render

_SCENARIO_SAMPLES = (1000, 20_000)


class NoSpec(Exception):
    """The equations cannot be a spec. The message says why."""


def plant_toml(found: Discovery, name: str, units: Mapping[str, str] | None = None, reach: float = 1.0) -> str:
    """The spec of an observer for the discovered plant.

    `reach` below 1 draws the initial ranges in around the first recorded state.
    """
    _check_possible(found)
    units, records = units or {}, sorted(found.records, key=lambda record: -len(record.axes[TIME]))
    step = found.sample_time
    names = _parameter_names(found)
    drives = [each for each in found.inputs if not (found.space and varies_in_space(records, each, found.noise))]
    layout = FieldLayout(found, _same_domain(found, records), drives) if found.space else None
    states = {
        str(state): {"rate": rate, **_state_keys(found, state, layout, reach), "unit": _unit(state, units)}
        for state, rate in _rates(found, names).items()
    }
    inputs = {each: _input(found, records, each, None if each in drives else layout) for each in found.inputs}
    readings = {each: list(layout.sensors(each)) if layout else [each] for each in found.orders}
    whole = {"points": layout.target_points()} if layout else {}
    sensors = {
        _member(f"{each}_{index}" if len(texts) > 1 else each): _sensor(found, records, each, text, units)
        for each, texts in (readings | {drive: [drive] for drive in drives}).items()
        for index, text in enumerate(texts, 1)
    }
    leads = _leads(found, names)
    return render(
        "plant.toml.j2",
        toml=toml,
        found=found,
        name=name,
        sample_time=step,
        parameters=dict(zip(names, found.coefficients, strict=True)),
        correlation=_correlation(np.array(found.covariance)),
        edge_parameters=layout.edge_parameters if layout else {},
        space=layout.space() if layout else {},
        leads=leads,
        states={f"{key}_held" if key in leads else key: entry for key, entry in states.items()},
        inputs=inputs | (layout.unknown_edges if layout else {}),
        sensors=sensors,
        targets={_member(key): {"equals": key, **whole, "unit": entry["unit"]} for key, entry in states.items()},
        duration=_duration(found, records[0], step),
    )


def _member(name: str) -> str:
    """The name of a sensor or target: its own, unless C or a replay has taken that."""
    return f"{name}_value" if reserved(name) or name == "status" else name


def _check_possible(found: Discovery) -> None:
    if found.simulation is None:
        raise NoSpec("an equation is implicit: its right side has a time derivative that is not a state")
    if not found.records:
        raise NoSpec("ranges and excitations come from the data, which a loaded result does not hold")
    if len(found.space) > 2:
        raise NoSpec("a spec has at most two space dimensions")
    time = sympy.Symbol(TIME)
    for right in found.equations.values():
        waves = [wave for wave in right.atoms(sympy.sin, sympy.cos) if wave.args[0].diff(time).is_Number]
        if right.xreplace({wave: sympy.Dummy() for wave in waves}).has(time):
            raise NoSpec("the generated code has no clock, so a term in t other than a sine or cosine must be an input")


def _same_domain(found: Discovery, records: Sequence[Record]) -> list[Record]:
    def covers(record: Record, axis: str) -> bool:
        first = records[0].axes[axis]
        return bool(np.allclose(record.axes[axis][[0, -1]], first[[0, -1]], rtol=0, atol=0.03 * np.ptp(first)))

    return [record for record in records if all(covers(record, axis) for axis in found.space)]


def _parameter_names(found: Discovery) -> list[str]:
    taken = {*found.orders, *found.inputs}
    options = ([f"{'c' * n}{k + 1}" for k in range(len(found.coefficients))] for n in count(1))
    return next(names for names in options if taken.isdisjoint(names))


def _rates(found: Discovery, parameters: Sequence[str]) -> dict[Quantity, str]:
    rates: dict[Quantity, str] = {}
    for (name, order), left in zip(found.orders.items(), found.left_sides, strict=True):
        pairs = zip(parameters, found.coefficients, strict=True)
        right = " + ".join(times(parameter, each.term) for parameter, each in pairs if each.left == left)
        rates |= {Quantity(name, (TIME,) * n): f"{name}_{TIME * (n + 1)}" for n in range(order - 1)}
        rates[Quantity(name, (TIME,) * (order - 1))] = right or "0"
    return rates


def _leads(found: Discovery, parameters: Sequence[str]) -> dict[str, str]:
    """By state, the part of its rate that a continuous input gives directly.

    A spec holds inputs between samples, which delays them by half a step. Half a step of that part makes it up.
    """
    leads: dict[str, list[str]] = {}
    if not (found.held_inputs or found.space):
        for parameter, each in zip(parameters, found.coefficients, strict=True):
            if each.term in found.inputs:
                leads.setdefault(each.left[:-1].removesuffix("_"), []).append(times(parameter, each.term))
    return {state: parts[0] if len(parts) == 1 else f"({' + '.join(parts)})" for state, parts in leads.items()}


def _state_keys(found: Discovery, state: Quantity, layout: FieldLayout | None, reach: float) -> Entry:
    keys: Entry = {}
    if layout:
        keys["boundary"] = layout.boundary(state.name) if not state.by else _at_rest(layout.boundary(state.name))
        keys["initial"] = layout.profile(state)
    else:
        values = np.concatenate([record.smooth[state] for record in found.records])
        ends = values[0] + reach * (np.array([values.min(), values.max()]) - values[0])
        keys["initial"] = rounded(ends, float(np.ptp(ends)))
    if (left := str(Quantity(state.name, (*state.by, TIME)))) in found.process_noise:
        keys["process_noise"] = float(f"{found.process_noise[left]:.2g}")
    return keys


def _at_rest(boundary: Entry | str) -> Entry | str:
    """The boundary of a field's rate, where that of the field is steady."""
    if isinstance(boundary, str):
        return boundary
    return {side: given if isinstance(given, str) else dict.fromkeys(given, 0) for side, given in boundary.items()}


def _input(found: Discovery, records: Sequence[Record], name: str, layout: FieldLayout | None) -> Entry:
    if layout:
        return {"profile": layout.profile(Quantity(name))}
    histories = [np.nanmean(record.measured[name].reshape(-1, len(record.axes[TIME])), axis=0) for record in records]
    step = float(np.median(np.diff(records[0].axes[TIME])))
    return excitation([history[np.isfinite(history)] for history in histories], step, found.noise[name])


def _sensor(found: Discovery, records: Sequence[Record], name: str, text: str, units: Mapping[str, str]) -> Entry:
    least = 1e-6 * float(np.nanstd(records[0].measured[name]))
    return {"measures": text, "noise_std": float(f"{max(found.noise[name], least):.3g}"), "unit": units.get(name, "")}


def _unit(state: Quantity, units: Mapping[str, str]) -> str:
    unit = units.get(state.name, "")
    return unit + ("", "/s", "/s^2")[len(state.by)] if unit else ""


def _correlation(covariance: Floats) -> Floats | None:
    if len(covariance) < 2:
        return None
    deviations = np.sqrt(np.diag(covariance))
    return np.asarray(np.round(covariance / np.outer(deviations, deviations), 6))


def _duration(found: Discovery, record: Record, step: float) -> float:
    """Long enough for a few of the plant's own time scales, and no longer than the record."""
    assert found.simulation
    samples = np.clip(2 * found.simulation.duration / step, *_SCENARIO_SAMPLES)
    return step * int(min(samples, np.ptp(record.axes[TIME]) / step + 0.5))
