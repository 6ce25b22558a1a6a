"""The rules that span several keys of a spec."""

from estigen.codegen.errors import CodegenError
from estigen.codegen.names import check_names
from estigen.errors import suggest
from estigen.spec import limits
from estigen.spec.elements import first_elements, wholes
from estigen.spec.faults import SpecError
from estigen.spec.keys import STEP_PORT
from estigen.spec.schema import Spec

FEWEST_SAMPLES = 4


def check(spec: Spec) -> None:
    if not spec.sensors:
        raise SpecError("sensors", "all of them are pseudo-measurements. Add a sensor without reads")
    _check_steps(spec)
    _check_c_names(spec)
    _check_lumped_keys(spec)
    if spec.from_logs:
        _check_logged(spec)
    else:
        _check_modelled(spec)
    _check_correlations(spec)
    _check_periods(spec)
    _check_design(spec)
    _ = spec.formulas  # Parsing finds the faults in the expressions.


def _check_c_names(spec: Spec) -> None:
    parameters = first_elements(spec.parameters)
    tunables = [name for table in (parameters, spec.tables) for name, entry in table.items() if entry.tunable]
    trials = [
        ("name", [], [], []),
        ("sensors", spec.input_ports, [], []),
        ("targets", spec.input_ports, list(spec.targets), []),
        ("tunable", spec.input_ports, list(spec.targets), tunables),
    ]
    for key, inputs, outputs, tuned in trials:
        try:
            check_names(spec.name, inputs, outputs, tuned)
        except CodegenError as error:
            raise SpecError(key, str(error)) from error
    if "status" in spec.targets:
        raise SpecError("targets.status", "a replay writes the estimator's status under this name. Rename the target")


def _check_steps(spec: Spec) -> None:
    if spec.step_range is None:
        return
    if not 0 < spec.step_range[0] < spec.sample_time < spec.step_range[1]:
        raise SpecError(
            "step_range", "sample_time is the mean step. Give [shortest, longest] in seconds, on either side of it"
        )
    if spec.from_logs or spec.fields:
        raise SpecError(
            "step_range", "only the Kalman filter of a model without fields follows a varying step. Remove it"
        )
    if STEP_PORT in wholes(spec.sensors):
        raise SpecError(f"sensors.{STEP_PORT}", "with step_range, the step has this name. Rename the sensor")
    counted = [f"states.{name}.next" for name, state in spec.states.items() if state.next is not None]
    counted += [f"sensors.{name}.delay" for name, sensor in spec.formulas.sensors.items() if sensor.longest_delay]
    for key in counted:
        raise SpecError(key, "it counts samples, and step_range makes them uneven. Write it as a state with a rate")


def _check_lumped_keys(spec: Spec) -> None:
    keys = [f"sensors.{name}.reads" for name in spec.pseudo_sensors]
    keys += [f"sensors.{name}.noise_std" for name, each in spec.sensors.items() if isinstance(each.noise_std, str)]
    keys += [f"states.{name}.process_noise" for name, x in spec.states.items() if isinstance(x.process_noise, str)]
    keys += [f"states.{name}.next" for name, state in spec.states.items() if state.next is not None]
    if keys and spec.fields:
        raise SpecError(keys[0], "in this form it serves only plants without [fields]. Remove it, or the fields")


def _check_logged(spec: Spec) -> None:
    for name in spec.pseudo_sensors:
        raise SpecError(f"sensors.{name}.reads", "a pseudo-measurement needs a model to correct. Remove this sensor")
    for table in ("states", "fields", "inputs", "scenarios"):
        if getattr(spec, table):
            raise SpecError(
                table, "[logs] train takes the place of a model. Remove the model, or list the logs under test"
            )
    for name, parameter in spec.parameters.items():
        if parameter.deviation or parameter.tunable or parameter.persist:
            raise SpecError(f"parameters.{name}", "a design from logs has only exact parameters. Give a number")
    for name, sensor in spec.sensors.items():
        for key in ("noise_std", "noise_rel", "bias_std", "resolution", "log"):
            if getattr(sensor, key):
                raise SpecError(f"sensors.{name}.{key}", "logs already hold the sensor as it is. Remove this key")
    for name, target in spec.targets.items():
        if not all(requirement.logs for requirement in target.require):
            raise SpecError(f"targets.{name}.require", "without a model, only logs can judge it. Remove logs = false")
    if spec.design.method == "kalman":
        raise SpecError("design.method", 'a Kalman filter needs a model, and this spec has logs. Use "auto"')


def _check_modelled(spec: Spec) -> None:
    if spec.scenarios is None:
        raise SpecError("scenarios", "this is missing. Add [scenarios] with a duration, or [logs] with train files")
    if spec.scenarios.duration > limits.SAMPLES * spec.sample_time:
        raise SpecError(
            "scenarios.duration",
            f"it is past the limit of {limits.SAMPLES:,} samples. Shorten it, or sample less often",
        )
    if spec.samples < FEWEST_SAMPLES:
        raise SpecError(
            "scenarios.duration",
            f"it holds fewer than {FEWEST_SAMPLES} samples. Both times are in seconds: lengthen it",
        )
    for name, entry in spec.inputs.items():
        for key, excitation in (("multisine", entry.multisine), ("chirp", entry.chirp)):
            if excitation and excitation.frequencies[1] > 0.5 / spec.sample_time:
                raise SpecError(
                    f"inputs.{name}.{key}.frequencies",
                    f"the band passes half the sample rate, {0.5 / spec.sample_time:g} Hz. Lower it",
                )
    for name, target in spec.targets.items():
        for requirement in target.require:
            if (requirement.after or 0) > spec.scenarios.duration:
                raise SpecError(f"targets.{name}.require", "after is later than the scenarios end. Make it earlier")


def _check_correlations(spec: Spec) -> None:
    seen: set[str] = set()
    for index, correlation in enumerate(spec.correlations):
        key = f"correlations[{index}].parameters"
        for name in correlation.parameters:
            if name not in spec.parameters:
                raise SpecError(key, f"{name!r} is not a parameter. {suggest(name, spec.parameters)}")
            if name in seen or spec.parameters[name].uniform:
                raise SpecError(key, f"{name!r} is uniform or in two matrices. Give it a std, and one matrix")
            seen.add(name)


def _check_periods(spec: Spec) -> None:
    for name, sensor in spec.sensors.items():
        if sensor.period is not None and sensor.period < spec.sample_time * (1 - 1e-9):
            raise SpecError(
                f"sensors.{name}.period", "it is shorter than sample_time. Remove it, or give it in seconds"
            )


def _check_design(spec: Spec) -> None:
    design = spec.design
    if design.method == "kalman":
        if design.arithmetic == "fixed":
            raise SpecError("design.arithmetic", "a Kalman filter needs floating point. Change method or arithmetic")
        for key in design.given("window", "degree", "max_terms"):
            raise SpecError(f"design.{key}", "a Kalman filter has no polynomial. Remove this key or change method")
    if design.window is None:
        return
    span = design.window.span
    if spec.scenarios and span >= spec.samples:
        raise SpecError(
            "design.window",
            f"it spans {span:,} samples, and a scenario has {spec.samples:,}. Shorten it, or lengthen the scenarios",
        )
    if span > limits.WINDOW_SPAN:
        raise SpecError("design.window", f"{span:,} samples are past the limit of {limits.WINDOW_SPAN:,}. Shorten it")
