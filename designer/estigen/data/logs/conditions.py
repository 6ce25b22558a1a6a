"""The conditions of a model's requirements, which speak of the true plant, in terms of a test log's channels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import sympy

from estigen.data.logs.wiring import Source, Wiring
from estigen.spec.elements import wholes
from estigen.spec.expressions import TIME
from estigen.spec.faults import SpecError
from estigen.spec.space import Reading


def with_conditions(wiring: Wiring, source: Source) -> Wiring:
    """A quantity is read from its reference, else from a sensor that measures it, else from a channel of its name."""
    spec, formulas = wiring.spec, wiring.spec.formulas
    if spec.from_logs:
        return wiring
    # Stand-ins keep a channel apart from a state of the same name. Later entries win.
    sensors, targets = ({name: sympy.Dummy() for name in group} for group in (wiring.sensors, wiring.targets))
    channels = {sensors[name]: wiring.sensors[name] for name in sensors}
    channels |= {targets[name]: wiring.targets[name] for name in targets}
    logged = {formulas.sensors[name].measures: sensors[name] for name in reversed(sensors)}
    logged |= {formulas.targets[name]: targets[name] for name in targets}
    logged = {quantity: value for quantity, value in logged.items() if quantity.free_symbols - {TIME}}
    # A quantity for which the spec names a channel is read from that.
    free = set(source.aliases) - set(wiring.channels_in(*channels.values()))
    logged = {quantity: value for quantity, value in logged.items() if str(quantity) not in free}
    solved = {symbol: value for symbol, value in _solved(logged) if symbol.name not in free}
    exact = {sympy.Symbol(name): sympy.Float(p.mean) for name, p in spec.parameters.items() if not p.deviation}
    conditions = {}
    for name in wholes(wiring.targets):
        for index, requirement in enumerate(spec.targets[name].require):
            if requirement.when is not None and requirement.logs:
                key = f"targets.{name}.require[{index}].when"
                condition = spec.scope.condition(requirement.when, key, {**sensors, **formulas.targets, **targets})
                condition = condition.xreplace(logged).xreplace(solved | exact)
                _check_logged(wiring, source, condition, key)
                conditions[requirement.when] = condition.xreplace(channels)
    return replace(wiring, conditions=conditions)


def _solved(logged: Mapping[sympy.Expr, sympy.Dummy]) -> Iterator[tuple[sympy.Symbol, sympy.Expr]]:
    """The quantities that are logged in another unit, as `v` is by a sensor of `3.6*v`."""
    for quantity, value in logged.items():
        if len(quantity.free_symbols) == 1:
            (symbol,) = quantity.free_symbols
            offset, rest = quantity.as_coeff_Add()
            gain, rest = rest.as_coeff_Mul()
            if rest == symbol:
                yield symbol, (value - offset) / gain


def _check_logged(wiring: Wiring, source: Source, condition: sympy.Basic, key: str) -> None:
    remedy = "judge this requirement on the scenarios alone with logs = false"
    if condition.atoms(Reading):
        raise SpecError(key, f"it reads a field where no sensor or logged target does. Use one of those, or {remedy}")
    taken = wiring.channels_in(*wiring.sensors.values(), *wiring.targets.values())
    # Letter case is not forgiven here: the speed `v` is not the voltage `V`.
    present = {spelling for channel in source.log for spelling in (channel.name, *channel.aliases)}
    for name in wiring.channels_in(*(condition.free_symbols - condition.atoms(sympy.Dummy))):
        if name in taken or not (name in source.aliases or name in present):
            raise SpecError(
                key,
                f"it cannot be evaluated on {source.log.path.name}, which does not give {name}. Name its channel with "
                f'channels = {{ {name} = "..." }} under [logs], or {remedy}',
            )
