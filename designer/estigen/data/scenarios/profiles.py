"""What is random in a field: initial profiles, the profiles of inputs, and drift."""

from functools import reduce

import numpy as np

from estigen.arrays import Floats
from estigen.data.scenarios.draws import Dice
from estigen.data.scenarios.excitations import wandering
from estigen.data.scenarios.history import History
from estigen.model.grid import Grid, Line
from estigen.model.lines import Lines
from estigen.spec.field_keys import InputProfile, Profile


def drawn_profile(name: str, profile: Profile, history: History, dice: Dice) -> Floats:
    """(nodes, samples, scenarios), with one sample unless it wanders."""
    lines = history.lines
    values = np.zeros((lines.grid.size, 1, dice.scenarios))
    if isinstance(profile.mean, str):
        values += history.evaluate(history.formulas.profiles[name], slice(0, 1), lines.grid.shape)
    else:
        values += dice.within(f"{name}.mean", *profile.mean)
    if profile.snapshots:
        values += _snapshots(profile, lines.grid, dice)[:, None] * dice.within(f"{name}.gain", *profile.gain)
    if profile.std[1]:
        shapes = smooth_shapes(lines, name, profile.length)
        bandwidth = profile.bandwidth if isinstance(profile, InputProfile) else None
        weights = dice.normal(f"{name} profile", history.shape[0] if bandwidth else 1, shapes.shape[1])
        weights = wandering(weights, bandwidth, history.sample_time) if bandwidth else weights
        values = values + dice.within(f"{name}.std", *profile.std) * np.tensordot(shapes, weights, (1, 1))
    return values


def smooth_shapes(lines: Lines, field: str, length: float | None) -> Floats:
    """(nodes, shapes). With standard normal weights they add up to a smooth profile of unit variance."""
    pinned = [(pin.axis, pin.side) for pin in lines.pins(field)]
    roots = [
        _root(line, length or (line.high - line.low) / 10, [(axis, side) in pinned for side in (0, 1)])
        for axis, line in enumerate(lines.grid.lines)
    ]
    shapes: Floats = reduce(np.kron, roots)
    return shapes


def _root(line: Line, length: float, pinned: list[bool]) -> Floats:
    """The waves that fit the axis's ends, each weighted by the spectrum of a Gaussian correlation of this length."""
    span, places = line.high - line.low, line.positions - line.low
    if line.periodic:
        numbers = 2 * np.pi / span * ((np.arange(line.points - 1 + line.points % 2) + 1) // 2)
        waves = np.cos(np.outer(places, numbers) - np.pi / 2 * (np.arange(len(numbers)) % 2))
    else:
        numbers = np.pi / span * (np.arange(line.points - 2) + sum(pinned) / 2)
        waves = np.cos(np.outer(places, numbers) - np.pi / 2 * pinned[0])
    weights = np.exp(-(numbers**2 - numbers[0] ** 2) * length**2 / 4) / np.where(numbers == 0, np.sqrt(2), 1)
    root: Floats = (waves * weights)[:, weights > 1e-3]
    return root / float(np.sqrt(np.median((root**2).sum(axis=1))))


def _snapshots(profile: Profile, grid: Grid, dice: Dice) -> Floats:
    snapshots = np.array(profile.snapshots)
    source = grid.resized(snapshots.shape[1:])
    # All profiles share these draws, so that fields which were measured together stay together.
    chosen = snapshots[(dice.uniform("snapshot") * len(snapshots)).astype(np.int64)].reshape(dice.scenarios, -1)
    if not profile.shift:
        values: Floats = source.onto(grid) @ chosen.T
        return values
    reaches = [(line.high - line.low) / 2 if profile.shift is True else profile.shift for line in grid.lines]
    shifts = [
        dice.within(f"shift along {line.name}", -reach, reach) * line.periodic
        for line, reach in zip(grid.lines, reaches, strict=True)
    ]
    moved = [
        source.interpolation([line.positions - each for line, each in zip(grid.lines, shift, strict=True)]) @ snapshot
        for snapshot, *shift in zip(chosen, *shifts, strict=True)
    ]
    return np.array(moved).T
