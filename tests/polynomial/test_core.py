import numpy as np
import pytest
from scipy.signal import lfilter

from estigen.families.polynomial import FeatureCore
from estigen.families.polynomial.banks import Bank, scaled_signals
from estigen.families.polynomial.outputs import Outputs
from estigen.families.polynomial.readout import Feedback, Head, Readout, Terms, Tracker
from estigen.hil.interpreted import InterpretedRunner
from tests.polynomial.helpers import log_problem


def noise_problem(lengths=(300, 1, 120), **design):
    """Two plain sensors and an angle; a plain target, an angle near that sensor, and an angle of its own."""
    rng = np.random.default_rng(0)
    sensors = [rng.uniform([-1, 300, -np.pi], [1, 310, np.pi], (length, 3)) for length in lengths]
    targets = [np.column_stack([run[:, 0], run[:, 2] + 0.1 * run[:, 0], 180 + 170 * run[:, 0]]) for run in sensors]
    wraps = {"s2": [-np.pi, np.pi], "t1": [-np.pi, np.pi], "t2": [0, 360]}
    return log_problem(sensors, targets, wraps, **design)


def core_of(problem, memory, readout):
    outputs = Outputs.of(problem.spec, problem.train.sensors, problem.train.targets)
    parts = {"memory": memory, "readout": readout, "outputs": outputs}
    return FeatureCore(spec=problem.spec, warm_up=5, setback=5, family="narx", **parts).trimmed()


def memory_of(problem, bank):
    return bank.memory(problem.spec, scaled_signals(problem.spec, problem.readings(problem.train)))


def everything(problem, start):
    """A core with every kind of signal, feature, head and output."""
    rng = np.random.default_rng(1)
    memory = memory_of(problem, Bank((1, 4), (3.0, 2000.0), order=2, start=start, products=True))

    def terms(*factors):
        return Terms(factors=((), *factors), coefficients=(1.0, *rng.normal(0, 0.3, len(factors))))

    feedback = Feedback(lags=2, start=np.eye(memory.size)[0], start_offset=0.1)
    tracker = Tracker(drift=terms((2,)), gain=0.02, delay=3, compensated=True)
    heads = (
        Head(numerator=terms((0,), (1, 1, 2)), denominator=terms((1,)), floor=0.8, limits=(-1, 1.5), feedback=feedback),
        Head(numerator=terms((4,), (0, 1)), limits=(-2, 2), tracker=tracker),
        Head(numerator=terms((1,))),
        Head(numerator=terms((2, 2))),
    )
    projection = rng.normal(0, 0.2, (5, memory.size + 2)) * (rng.random(memory.size + 2) < 0.6)
    projection[:, -2:] = 0.2
    return core_of(problem, memory, Readout(projection=projection, offsets=rng.normal(size=5), heads=heads))


def test_features_are_the_taps_and_filters_that_they_claim_to_be():
    problem = noise_problem(lengths=(70_000,))
    memory = memory_of(problem, Bank((3,), (10.0,), order=2))
    features = memory.at(problem.readings(problem.train))
    named = dict(zip(memory.names(["s0", "s1", "s2"]), features.T, strict=True))
    signal, gain = named["s1"], memory.filters[0].gain
    assert (signal.mean(), signal.std()) == pytest.approx((0, 1), abs=0.02)
    np.testing.assert_array_equal(named["s1_lag3"][3:], signal[:-3])
    once = signal[0] + lfilter([gain], [1, gain - 1], signal - signal[0])
    np.testing.assert_allclose(
        named["s1_lp2"], signal[0] + lfilter([gain], [1, gain - 1], once - signal[0]), atol=1e-12
    )
    steps = np.diff(np.unwrap(problem.train.sensors[:, 2]))
    assert np.corrcoef(named["s2_advance"][1:], steps)[0, 1] == pytest.approx(1)


def test_a_mean_start_holds_the_mean_so_far():
    problem = noise_problem(lengths=(80,))
    features = memory_of(problem, Bank((), (100.0,), start="mean")).at(problem.readings(problem.train))
    np.testing.assert_allclose(features[:, 5], np.cumsum(features[:, 0]) / np.arange(1, 81), atol=1e-12)


@pytest.mark.parametrize("start", ["first", "mean"])
@pytest.mark.parametrize(("arithmetic", "tolerance"), [("float64", 1e-9), ("float32", 2e-3)])
def test_the_program_computes_what_the_reference_does(start, arithmetic, tolerance):
    problem = noise_problem(arithmetic=arithmetic)
    estimator = problem.estimator(everything(problem, start))
    sensors = problem.train.sensors.copy()
    sensors[[0, 1, 40], [0, 0, 1]] = np.nan
    expected = estimator.run(sensors, problem.train.edges)
    trace = InterpretedRunner(estimator.program).run(sensors, problem.train.edges)
    np.testing.assert_allclose(trace.outputs, expected.estimates, atol=tolerance)
    np.testing.assert_allclose(trace.state, expected.state, atol=tolerance)
    np.testing.assert_array_equal(trace.status, expected.status)


def test_a_run_can_be_continued_from_its_state():
    problem = noise_problem(lengths=(200,))
    estimator, sensors = problem.estimator(everything(problem, "mean")), problem.train.sensors
    state, pieces = None, []
    for piece in np.split(sensors, [1, 3, 50]):
        result = estimator.run(piece, np.array([0, len(piece)]), state)
        state = result.state
        pieces.append(result.estimates)
    np.testing.assert_allclose(np.vstack(pieces), estimator.run(sensors, np.array([0, 200])).estimates, atol=1e-10)


def test_a_core_survives_json_and_describes_itself():
    problem = noise_problem()
    core = everything(problem, "first")
    loaded = FeatureCore.model_validate(core.model_dump(mode="json") | {"spec": problem.spec})
    first, second = (problem.estimator(each).run(problem.train.sensors, problem.train.edges) for each in (core, loaded))
    np.testing.assert_array_equal(first.estimates, second.estimates)
    assert "2 past estimates" in loaded.describe().summary
    assert loaded.describe().equations[-1].startswith("t2 = 57.29578*atan2(h3, h4)")


def test_targets_survive_their_coding_as_heads():
    problem = noise_problem()
    sensors, targets = problem.train.sensors, problem.train.targets
    outputs = Outputs.of(problem.spec, sensors, targets)
    assert [len(outputs.anchors), len(outputs.phases)] == [1, 1]
    gaps = outputs.decode(sensors, outputs.encode(sensors, targets)) - targets
    np.testing.assert_allclose((gaps + 1) % [1e3, 2 * np.pi, 360] - 1, 0, atol=1e-9)
