"""Software in the loop: a design's generated code, stepped sample by sample inside the caller's own loop."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from estigen.arrays import Floats
from estigen.building.design import Design, load
from estigen.errors import InputError, NoResultError, suggest
from estigen.hil.cores import CORES
from estigen.hil.errors import RunnerError, SetupError
from estigen.hil.runner import Runner, Sample
from estigen.spec.elements import first_elements
from estigen.spec.keys import STEP_PORT

BACKENDS = ("c", "onnx", "python", *CORES)


class Stepper:
    """One estimator, started afresh. Close it, or use it in a `with` block.

    `backend` is "c" for the C in the design's folder, "onnx" for its ONNX model, "python" for a model of the C that
    needs no compiler, or the name of an emulated core. Numbers are in the spec's units, in fixed point too.

    >>> with Stepper("out") as estimator:  # doctest: +SKIP
    ...     sample = estimator.step({"angle": 0.4, "voltage": 2.0})
    ...     speed, valid = sample["speed"], sample.status == 0
    """

    def __init__(self, design: Design | str | PathLike[str], backend: str = "c") -> None:
        if backend not in BACKENDS:
            raise InputError(f"There is no backend {backend!r}. {suggest(backend, BACKENDS)}")
        self.design = design if isinstance(design, Design) else load(design)
        self._ports = {port.name: port for port in self.design.program.inputs}
        with _own_errors():
            self._runner = _runner(self.design, backend)

    def step(self, sensors: Mapping[str, ArrayLike | None]) -> Sample:
        """Take this instant's sensors, and return its estimates by name, with `.status`.

        A sensor that has a value only at times is left out, or None, when it has none.
        """
        if not hasattr(sensors, "keys"):
            raise InputError(f"Give the sensors by name, in a dict with the keys {', '.join(self._ports)}.")
        values: dict[str, ArrayLike] = {}
        if strangers := set(sensors.keys()) - self._ports.keys():
            name = str(min(strangers, key=str))
            raise InputError(f"{self.design.spec.name} has no sensor {name!r}. {suggest(name, self._ports)}")
        for name, sensor in first_elements(self.design.spec.sensors).items():
            value, size = sensors.get(name), sensor.size or 1
            if sensor.intermittent:
                flag = f"{name}_valid"
                fresh: Any = value is not None and sensors.get(flag, True)
                values[flag] = _numbers(flag, fresh if np.ndim(fresh) else [bool(fresh)] * size, size) != 0
            elif value is None:
                raise InputError(f"The sensor {name!r} needs a value in every step. Give NaN for one that was lost.")
            values[name] = np.zeros(size) if value is None else _numbers(name, value, size)
        if self.design.spec.step_range:
            if (step := sensors.get(STEP_PORT)) is None:
                raise InputError(f"The step varies. Give {STEP_PORT!r}, the seconds since the last call.")
            values[STEP_PORT] = _numbers(STEP_PORT, step, 1)
        with _own_errors():
            return self._runner.step(values)

    def reset(self) -> None:
        """Start afresh, as `NAME_init` does."""
        self._runner.reset()

    def save(self) -> bytes:
        """The record that `NAME_save` writes at key-off."""
        with _own_errors():
            return self._runner.save()

    def restore(self, record: bytes, seconds_off: float = 0.0) -> bool:
        """Continue from a record, as `NAME_restore` does. A damaged one gives a fresh start, and False."""
        with _own_errors():
            return self._runner.restore(record, seconds_off)

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _numbers(name: str, value: ArrayLike, size: int) -> Floats:
    try:
        return np.asarray(value, dtype=np.float64).reshape(size)
    except (TypeError, ValueError) as error:
        wanted = "one number" if size == 1 else f"{size} numbers"
        raise InputError(f"The sensor {name!r} takes {wanted}, and is given {value!r}.") from error


def _runner(design: Design, backend: str) -> Runner:
    match backend:
        case "c":
            from estigen.hil.host import HostRunner

            return HostRunner(design.program, design.files())
        case "onnx":
            from estigen.hil.onnx import OnnxRunner

            return OnnxRunner(design.program, design.files())
        case "python":
            from estigen.hil.interpreted import InterpretedRunner

            return InterpretedRunner(design.program)
    from estigen.hil.emulated import EmulatedRunner

    return EmulatedRunner(design.program, design.files(), backend)


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except RunnerError as error:
        raise (InputError if isinstance(error, SetupError) else NoResultError)(str(error)) from error
