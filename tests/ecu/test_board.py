import json
import os
import select

import numpy as np
import pytest

from estigen.building.verification.targets import verify_on_board
from estigen.codegen.emit import emit
from estigen.hil.board import BoardRunner
from estigen.hil.board_files import fingerprint
from estigen.hil.errors import RunnerError
from estigen.hil.frames import ANSWER, Command, SerialFrame
from estigen.hil.host import HostRunner
from tests.ecu.helpers import (
    FILES,
    PROGRAM,
    TOY,
    edited,
    mock_board,
    needs,
    pseudo_terminal,
    qemu_board,
    stream_firmware,
)
from tests.verification.helpers import Toy

INPUTS = TOY.recordings().sensors[:30]


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    return stream_firmware(tmp_path_factory.mktemp("firmware"), PROGRAM, FILES)


def run_on(port, files=FILES, patience=1.0):
    with BoardRunner(PROGRAM, files, port, patience=patience) as board:
        return board.run(INPUTS)


def at(number, change):
    return lambda count, chunk: change(chunk) if count == number else chunk


def flipped(chunk):
    return chunk[:4] + bytes([chunk[4] ^ 4]) + chunk[5:]


@needs("qemu-system-arm")
def test_the_exported_firmware_passes_on_qemu_and_another_design_does_not(tank, command):
    assert command("export", tank, "--firmware")[0] == 0
    with qemu_board(tank / "firmware/mps2-an386/tank.elf") as port:
        status, printed = command("verify", tank, "--port", port, "--baud", 9600)
        assert status == 0, printed
        result = json.loads((tank / "metrics.json").read_text())["cores"]["board"]
        assert result["bit_exact"]
        assert 0 < result["cycles_typical"] <= result["cycles_worst"]
        with (tank / "tank.c").open("a") as source:
            source.write("/* A later version. */\n")
        status, printed = command("verify", tank, "--port", port)
    assert status == 1
    assert "holds other firmware: 'tank'" in printed


def test_doubles_travel_whole_and_a_board_may_lack_a_counter(tmp_path):
    program = Toy(0.8, "float64").program()
    files = emit(program)
    with mock_board(stream_firmware(tmp_path, program, files)) as port, BoardRunner(program, files, port) as board:
        found = board.run(INPUTS, [0, 10, 30], np.ones((2, 10)), record_states=True)
    with HostRunner(program, files) as host:
        expected = host.run(INPUTS, [0, 10, 30], np.ones((2, 10)), record_states=True)
    assert board.cycles is None
    for part in ("outputs", "status", "state", "states"):
        assert np.array_equal(getattr(found, part), getattr(expected, part))


def test_a_board_with_the_right_fingerprint_and_wrong_numbers_fails(firmware, tmp_path):

    with mock_board(firmware) as port:
        assert verify_on_board(PROGRAM, FILES, TOY.run, TOY.recordings(), port, 9600).verdict.passed
    files = edited(FILES, "toy.c", "return status;", "estimates->y *= 0.999F; return status;")
    with mock_board(stream_firmware(tmp_path, PROGRAM, files)) as port:
        verdict = verify_on_board(PROGRAM, files, TOY.run, TOY.recordings(), port, 9600).verdict
    assert "single steps" in {check.name for check in verdict.failures}


def test_a_banner_and_a_slow_start_are_waited_out(firmware):
    with mock_board(firmware, at(0, lambda _: b""), at(0, lambda chunk: b"Boot \xc0 v1.2\r\n" + chunk * 3)) as port:
        assert np.isfinite(run_on(port, patience=5.0).outputs).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"from_board": at(12, flipped)}, "A frame from the board on .* was corrupted"),
        ({"to_board": at(12, flipped)}, "A frame to the board on .* was corrupted"),
        ({"from_board": at(12, lambda chunk: chunk[:-1])}, "broke off its answer: STEP had no answer after 1 s"),
        ({"to_board": at(12, lambda _: b"")}, "fell silent: STEP had no answer"),
        (
            {"to_board": at(12, lambda chunk: chunk + SerialFrame(Command.RESET, 0).encoded()[:-1])},
            "wrong answer to STEP",
        ),
        ({"from_board": lambda _, chunk: flipped(chunk)}, "Every frame .* was corrupted"),
        ({"from_board": lambda *_: b""}, "is silent: it did not answer in 1 s"),
        ({"from_board": lambda *_: b"login: "}, "bytes, but no answer. Either its baud rate is not 115200"),
        (
            {"from_board": lambda *_: SerialFrame(ANSWER | Command.HELLO, 1, bytes([2] * 12)).encoded()},
            "another version",
        ),
    ],
)
def test_a_bad_line_or_board_is_named(firmware, line, message):
    with mock_board(firmware, **line) as port, pytest.raises(RunnerError, match=message):
        run_on(port)


def test_a_loop_is_named():
    def echo(line, stop):
        while not stop.is_set():
            if select.select([line], [], [], 0.01)[0]:
                os.write(line, os.read(line, 1000))

    with pseudo_terminal(echo) as port, pytest.raises(RunnerError, match="sends back what it is sent"):
        run_on(port, patience=0.3)


def test_a_board_that_never_stops_talking_is_given_up_on():
    def babble(line, stop):
        os.set_blocking(line, False)
        while not stop.wait(0.005):
            if select.select([], [line], [], 0)[1]:
                os.write(line, b"tick\n")

    with pseudo_terminal(babble) as port, pytest.raises(RunnerError, match="but no answer"):
        run_on(port, patience=0.3)


def test_the_fingerprint_sees_a_digit_but_not_line_ends():
    windows = {name: content.replace(b"\n", b"\r\n") for name, content in FILES.items()}
    assert fingerprint(PROGRAM, windows) == fingerprint(PROGRAM, FILES)
    assert fingerprint(PROGRAM, edited(FILES, "toy.c", "0.375", "0.376")) != fingerprint(PROGRAM, FILES)


@pytest.mark.parametrize("name", ["no-such-port", "tank.h"])
def test_what_is_not_a_port_is_bad_input(tank, command, name):
    status, printed = command("verify", tank, "--port", tank / name)
    assert status == 2
    assert "cannot open it as a serial port" in printed
