"""Both decoders of the serial protocol, on good frames and on fuzzed streams."""

import subprocess
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from estigen.hil.compiler import STRICT
from estigen.hil.frames import ANSWER, END, Command, Decoder, SerialFrame, encoded_size
from tests.ecu.helpers import FILES, PROGRAM, stream_firmware

quick = settings(derandomize=True, deadline=None, max_examples=300, database=None)
awkward_bytes = st.lists(st.sampled_from([0xC0, 0xDB, 0xDC, 0xDD, 0]) | st.integers(0, 255), max_size=64).map(bytes)
frames = st.builds(SerialFrame, st.integers(0, 255), st.integers(0, 255), awkward_bytes)
STEP = SerialFrame(Command.STEP, 7, np.float32([-6.0, 0.5]).tobytes())


def test_a_frame_is_as_documented():
    crc = zlib.crc32(b"\x05\x09\xc0\xdb").to_bytes(4, "little")
    assert SerialFrame(5, 9, b"\xc0\xdb").encoded() == b"\xc0\x05\x09\xdb\xdc\xdb\xdd" + crc + b"\xc0"


@quick
@given(st.lists(frames, max_size=4), st.integers(1, 40))
def test_frames_come_back_however_the_stream_is_cut(sent, size):
    stream, decoder = b"".join(frame.encoded() for frame in sent), Decoder(64)
    assert [frame for at in range(0, len(stream), size) for frame in decoder.feed(stream[at : at + size])] == sent


@quick
@given(awkward_bytes, frames)
def test_noise_gives_no_frame_and_does_not_hide_the_next(noise, frame):
    assert [found for found in Decoder(64).feed(noise + frame.encoded()) if found] == [frame]


def test_an_endless_frame_takes_bounded_memory_and_is_damaged():
    decoder = Decoder(16)
    assert not any(decoder.feed(bytes(1000)) for _ in range(100))
    assert len(decoder._pending) <= encoded_size(16) + 1
    assert decoder.feed(STEP.encoded()) == [None, STEP]


def mutations(frame):
    """Every change, loss or doubling of one byte between the frame's ends."""
    stuffed = frame.encoded()
    for at in range(1, len(stuffed) - 1):
        changes = [bytes([byte]) for byte in range(256) if byte != stuffed[at]] + [b"", stuffed[at : at + 1] * 2]
        yield from (stuffed[:at] + change + stuffed[at + 1 :] for change in changes)


def test_the_host_accepts_no_frame_with_one_wrong_byte():
    assert not any(frame for damaged in mutations(STEP) for frame in Decoder(64).feed(damaged))


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """What the firmware answers to a stream, under the address and undefined-behaviour sanitizers."""
    flags = [*STRICT, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    firmware = stream_firmware(tmp_path_factory.mktemp("firmware"), PROGRAM, FILES, *flags)

    def to(stream):
        done = subprocess.run([firmware], input=stream, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr
        found = Decoder(256).feed(done.stdout)
        assert all(found)
        return found

    return to


def test_the_board_carries_out_no_frame_with_one_wrong_byte(answers):
    reset, look = SerialFrame(Command.RESET, 1).encoded(), SerialFrame(Command.GET_STATE, 2).encoded()
    _, *refusals, state = answers(reset + b"".join(mutations(STEP)) + look)
    assert {frame.command for frame in refusals} == {Command.DAMAGED}
    assert state.payload == bytes(40)


def test_the_board_refuses_whole_frames_of_the_wrong_length_or_command(answers):
    lengths = {Command.HELLO: 0, Command.RESET: 0, Command.SET_STATE: 40, Command.GET_STATE: 0, Command.STEP: 8}
    sent = [
        SerialFrame(command, size, b"\xc0" * size) for command in range(256) for size in (0, 1, 7, 8, 9, 40, 41, 255)
    ]
    expected = [
        (
            ANSWER | frame.command if lengths.get(frame.command) == len(frame.payload) else Command.REFUSED,
            frame.sequence,
        )
        for frame in sent
    ]
    assert [(frame.command, frame.sequence) for frame in answers(b"".join(map(SerialFrame.encoded, sent)))] == expected


def test_the_board_survives_a_fuzzed_stream_and_accepts_just_what_the_host_does(answers):
    rng, pieces = np.random.default_rng(0), []
    for _ in range(20_000):
        piece = bytearray(
            SerialFrame(rng.integers(7), rng.integers(256), rng.bytes(rng.choice([0, 8, 40, 90]))).encoded()
        )
        for _ in range(rng.integers(3)):
            at = rng.integers(len(piece))
            piece[at : at + rng.integers(2)] = bytes([rng.choice([0xC0, 0xDB, 0xDC, 0xDD, rng.integers(256)])])
        pieces.append(piece)
    stream = b"".join(pieces) + rng.bytes(200_000) + bytes(100_000) + END
    whole = [frame.sequence for frame in Decoder(256).feed(stream) if frame]
    assert len(whole) > 5000
    assert [frame.sequence for frame in answers(stream) if frame.command != Command.DAMAGED] == whole
