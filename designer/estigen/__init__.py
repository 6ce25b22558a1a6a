"""estigen: from a plant spec or recorded data to verified C and ONNX.

>>> import estigen
>>> design = estigen.build("throttle.toml", "out")  # doctest: +SKIP
>>> estimates = design.predict(sensors)  # doctest: +SKIP
"""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# In a checkout the package is spread over several source roots.
__path__[:] = extend_path(__path__, __name__)

if TYPE_CHECKING:
    from estigen.building.design import Design, load
    from estigen.building.pipeline import build
    from estigen.building.sil import Stepper
    from estigen.errors import InputError, NoResultError
    from estigen.identify.discovery import Discovery, discover, load_discovery
    from estigen.regression.plars.regressor import PlarsRegressor

__all__ = [
    "Design",
    "Discovery",
    "InputError",
    "NoResultError",
    "PlarsRegressor",
    "Stepper",
    "build",
    "discover",
    "load",
    "load_discovery",
]

# Each is imported on first use, which keeps the command line quick to start.
_HOMES = {
    "Design": "building.design",
    "Discovery": "identify.discovery",
    "InputError": "errors",
    "NoResultError": "errors",
    "PlarsRegressor": "regression.plars.regressor",
    "Stepper": "building.sil",
    "build": "building.pipeline",
    "discover": "identify.discovery",
    "load": "building.design",
    "load_discovery": "identify.discovery",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
