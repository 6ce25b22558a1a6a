"""`design.json` from format 1 to format 2. All that is known of format 1 is here.

Format 1 had no program, so that is derived once, as the file is read.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sympy

from estigen.codegen.names import Hints, identifier
from estigen.codegen.program import OUTSIDE_ENVELOPE
from estigen.codegen.record import layout_identifier
from estigen.codegen.storage import dumped
from estigen.families.kalman import KalmanCore
from estigen.families.kalman.covariance import upper_places
from estigen.families.kalman.equations import calls_in_rates
from estigen.families.registry import core_from
from estigen.model.evaluator import Evaluator
from estigen.model.model import Model, model_of
from estigen.model.written import CALLS, spoken
from estigen.search.estimator import Estimator
from estigen.search.guards import Envelope
from estigen.spec.reader import spec_from

_RENAMED = {"drivers": "measured_inputs", "trust": "targets", "settling": "parameter_delay", "probation": "cold_start"}
_GUARD_NAMES = ("finite", "envelope", "inside", "plausible", "usable", "last", "held", "last_next")


def migrated(content: Mapping[str, Any], path: Path) -> dict[str, Any]:
    spec, stored = spec_from(content["spec"], path), dict(content["core"])
    given: dict[str, Model] = {}
    if stored["kind"] == "kalman":
        settings = {_RENAMED.get(key, key): value for key, value in dict(stored["settings"]).items()}
        structure, model = dict(settings["structure"]), model_of(spec)
        given["model"] = model
        frozen = dict(pair for call, value in structure.get("frozen", ()) for pair in _as_written(model, call, value))
        stored["settings"] = settings | {"structure": structure | {"frozen": list(frozen.items())}}
    core = core_from(stored | given, spec)
    program = Estimator(core, Envelope.model_validate(content["envelope"])).program
    program = replace(program, later_status=OUTSIDE_ENVELOPE)
    if isinstance(core, KalmanCore) and program.persists:
        program = replace(program, record_layout=layout_identifier(program.name, program.arithmetic, _saved(core)))
    return {**content, "core": stored, "program": dumped(program)}


def _as_written(model: Model, text: str, value: float) -> Iterator[tuple[str, float]]:
    """Format 1 named a frozen call with its definitions written out, where SymPy may have moved a sign or a power."""
    calls = {str(call): call for rate in model.rates for call in rate.atoms(*CALLS)}
    written = [call for call in calls_in_rates(model) if type(call) is type(calls[text])]
    evaluator = Evaluator([calls[text], *map(model.written.written_out, written)], model.tables)
    rng = np.random.default_rng(0)
    # Values of every size, since a table or an exponential is flat at most of them.
    points = {symbol: rng.choice([-1, 1], 4096) * 10 ** rng.uniform(-4, 6, 4096) for symbol in evaluator.arguments}
    points |= {symbol: entry.mean * rng.uniform(0.9, 1.1, 4096) for symbol, entry in model.parameters.items()}
    own, *others = evaluator(points, (4096,))
    is_exponential = isinstance(calls[text], sympy.exp)
    for call, other in zip(written, others, strict=True):
        with np.errstate(all="ignore"):
            ratios = np.log(other) / np.log(own) if is_exponential else other / own
        ratios = ratios[np.isfinite(ratios) & (ratios != 0)]
        ratio = round(float(np.median(ratios)), 6) if len(ratios) else 0.0
        if ratio and np.mean(np.isclose(ratios, ratio)) > 0.9 and (is_exponential or abs(ratio) == 1):
            yield spoken(call), value**ratio if is_exponential else value * ratio


def _saved(core: KalmanCore) -> list[tuple[str, None, str]]:
    """The scalar states of a key-off record, which format 2 holds in the same order."""
    settings, sensors = core.settings, core.spec.sensors
    covariant = settings.names if settings.gains is None else ()
    names = [
        "running",
        *["refuted"] * bool(settings.cold_start),
        *(f"x {name}" for name in settings.names),
        *(f"x {variable.name} remainder" for variable in settings.variables if variable.compensated),
        *(f"D {name}" for name in covariant),
        *(f"U {covariant[row]} {covariant[column]}" for row, column in upper_places(len(covariant))),
        *(f"{name} before" for name in settings.measured_inputs),
        *(f"{name} leaning" for name in settings.measurements if settings.jumps),
        *(f"{name} surprise" for name in settings.measurements),
    ]
    hints = Hints()
    for taken in (
        *core.spec.input_columns,
        *(f"{sensor}_{name}" for sensor in sensors for name in _GUARD_NAMES),
        "outside",
        "lost",
    ):
        hints.fresh(taken)
    return [(identifier(hints.fresh(name)), None, "") for name in names]
