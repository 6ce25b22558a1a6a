"""The same plant with more or less dispersion and noise."""

from estigen.spec.elements import ElementText
from estigen.spec.plant_keys import Parameter
from estigen.spec.schema import Spec
from estigen.spec.values import Entry


def with_dispersion(spec: Spec, factor: float) -> Spec:
    """Every uncertain parameter spreads `factor` times as far."""
    return spec.model_copy(update={"parameters": {name: _spread(p, factor) for name, p in spec.parameters.items()}})


def with_noise(spec: Spec, factor: float) -> Spec:
    """Every sensor's noise and bias, and every state's drift, is `factor` times as large."""
    sensors = {name: _times(s, factor, "noise_std", "noise_rel", "bias_std") for name, s in spec.sensors.items()}
    drifting = {
        table: {name: _times(entry, factor, "process_noise") for name, entry in getattr(spec, table).items()}
        for table in ("states", "fields")
    }
    return spec.model_copy(update={"sensors": sensors, **drifting})


def _times(entry: Entry, factor: float, *keys: str) -> Entry:
    return entry.model_copy(update={key: _scaled(getattr(entry, key), factor) for key in entry.given(*keys)})


def _scaled(value: float | str, factor: float) -> float | str:
    if not isinstance(value, str):
        return factor * value
    text = f"{factor!r}*({value})"
    return ElementText.of(text, value.place, value.size) if isinstance(value, ElementText) else text


def _spread(parameter: Parameter, factor: float) -> Entry:
    if parameter.uniform is None:
        return _times(parameter, factor, "std", "rel_std")
    lowest, highest = parameter.support
    low, high = (parameter.mean + factor * (end - parameter.mean) for end in (lowest, highest))
    # A mass or a resistance does not change its sign, however uncertain it is.
    low = max(low, lowest / max(factor, 1)) if lowest >= 0 else low
    high = min(high, highest / max(factor, 1)) if highest <= 0 else high
    return parameter.model_copy(update={"uniform": (low, high)})
