"""The generated C on a board at the other end of a serial port."""

import os
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from estigen.codegen.operations import Array
from estigen.codegen.program import Program
from estigen.hil.board_files import FINGERPRINT_SIZE, fingerprint
from estigen.hil.errors import RunnerError, SetupError
from estigen.hil.extras import optional
from estigen.hil.frames import ANSWER, VERSION, Command, Decoder, SerialFrame, encoded_size
from estigen.hil.runner import Runner, RunnerTrace

BAUD = 115200
_IDENTITY = struct.Struct(f"<B?{FINGERPRINT_SIZE}s")
_STEP_HEAD = struct.Struct("<II")
_LONGEST_IDENTITY = 256
_BITS_PER_BYTE = 10
_GREETINGS = 10
_POLL_SECONDS = 0.05
_CHECK_THE_LINE = "Check the cable and the baud rate, and that nothing else uses the port."
_FLASH_AGAIN = "Run `estigen export --firmware` on this design, build that and flash it."


class BoardRunner(Runner):
    """Steps a board that holds the C among the files. It gives up when the board is `patience` seconds late.

    `cycles` has the board's count for every step so far, or is None if the board has no counter.
    """

    label = "board"

    def __init__(
        self, program: Program, files: Mapping[str, bytes], port: str, baud: int = BAUD, patience: float = 5.0
    ) -> None:
        super().__init__(program)
        expected = fingerprint(program, files)
        self._wire = np.dtype(self.dtype).newbyteorder("<")
        longest_row = max(self.output_width, self.state_width) * self._wire.itemsize
        self._line = _Line(port, baud, patience, max(_STEP_HEAD.size + longest_row, _LONGEST_IDENTITY))
        try:
            self.cycles: list[int] | None = [] if self._identify(port, expected) else None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._line.close()

    def _identify(self, port: str, expected: bytes) -> bool:
        """Refuse any other firmware, and say whether the board counts cycles."""
        identity = self._line.greet()
        if len(identity) < _IDENTITY.size or identity[0] != VERSION:
            raise RunnerError(f"The board on {port} speaks another version of the protocol. {_FLASH_AGAIN}")
        _, counts_cycles, held = _IDENTITY.unpack_from(identity)
        if held != expected:
            name = identity[_IDENTITY.size :].decode("ascii", "replace")
            raise RunnerError(
                f"The board on {port} holds other firmware: {name!r} with the fingerprint {held.hex()}, and this is "
                f"{self.program.name!r} with {expected.hex()}. {_FLASH_AGAIN}"
            )
        return bool(counts_cycles)

    def _run(self, inputs: Array, edges: Array, state: Array | None, record_states: bool) -> RunnerTrace:
        rows, runs, line = len(inputs), len(edges) - 1, self._line
        outputs, status = np.empty((rows, self.output_width), self.dtype), np.empty(rows, np.int64)
        last, before = (np.empty((count, self.state_width), self.dtype) for count in (runs, rows * record_states))
        for run, (first, end) in enumerate(pairwise(edges)):
            if state is None:
                line.ask(Command.RESET)
            else:
                line.ask(Command.SET_STATE, state[run].astype(self._wire).tobytes())
            for row in range(first, end):
                if record_states:
                    before[row] = self._state()
                size = _STEP_HEAD.size + outputs[row].nbytes
                answer = line.ask(Command.STEP, inputs[row].astype(self._wire).tobytes(), size)
                status[row], cycles = _STEP_HEAD.unpack_from(answer)
                outputs[row] = np.frombuffer(answer, self._wire, offset=_STEP_HEAD.size)
                if self.cycles is not None:
                    self.cycles.append(cycles)
            last[run] = self._state()
        return RunnerTrace(outputs, status, last, before if record_states else None)

    def _state(self) -> Array:
        return np.frombuffer(self._line.ask(Command.GET_STATE, size=self.state_width * self._wire.itemsize), self._wire)


class _Line:
    """Requests and their answers. Nothing is sent twice after the greeting: a line that drops bytes is a finding."""

    def __init__(self, port: str, baud: int, patience: float, longest_payload: int) -> None:
        try:
            self._serial = optional("serial", "ecu").Serial(port, baud, timeout=_POLL_SECONDS, write_timeout=patience)
        except (OSError, ValueError, OverflowError) as error:
            number = getattr(error, "errno", None)
            cause = os.strerror(number) if isinstance(number, int) else error
            raise SetupError(
                f"{port}: cannot open it as a serial port at {baud} baud ({cause}). "
                "`python -m serial.tools.list_ports` lists the ports."
            ) from error
        self._port, self._baud, self._patience = port, baud, patience
        self._decoder = Decoder(longest_payload)
        self._sequence = self._heard = 0

    def close(self) -> None:
        self._serial.close()

    def greet(self) -> bytes:
        """The board's identity. A board may restart when its port opens, and print something first."""
        damaged = echoed = False
        for _ in range(_GREETINGS):
            request = self._send(Command.HELLO, b"")
            for frame in self._frames(self._patience / _GREETINGS + self._seconds_for(_LONGEST_IDENTITY)):
                if frame and frame.command == ANSWER | Command.HELLO:
                    return frame.payload
                damaged |= frame is None or frame.command == Command.DAMAGED
                echoed |= frame == request
        if echoed:
            raise RunnerError(f"{self._port} sends back what it is sent: it is a loop or a console. {_FLASH_AGAIN}")
        if damaged:
            raise RunnerError(f"Every frame to or from the board on {self._port} was corrupted. {_CHECK_THE_LINE}")
        if self._heard:
            raise RunnerError(
                f"The board on {self._port} sent {self._heard} bytes, but no answer. Either its baud rate is not "
                f"{self._baud}, or it runs other firmware. {_FLASH_AGAIN}"
            )
        raise RunnerError(
            f"The board on {self._port} is silent: it did not answer in {self._patience:g} s. "
            "Check that it is powered and connected, and that it calls estigen_hil_serve."
        )

    def ask(self, command: Command, payload: bytes = b"", size: int = 0) -> bytes:
        """The payload of the answer, which has `size` bytes."""
        request = self._send(command, payload)
        heard = self._heard
        for frame in self._frames(self._patience + self._seconds_for(len(payload) + size)):
            if frame is None or frame.command == Command.DAMAGED:
                way = "from" if frame is None else "to"
                raise RunnerError(f"A frame {way} the board on {self._port} was corrupted. {_CHECK_THE_LINE}")
            if frame.command == ANSWER | Command.HELLO:
                continue  # A slow starter answers each greeting that it had queued.
            if (frame.command, frame.sequence, len(frame.payload)) != (ANSWER | command, request.sequence, size):
                raise RunnerError(f"The board on {self._port} gave a wrong answer to {command.name}. {_FLASH_AGAIN}")
            return frame.payload
        how = "broke off its answer" if self._heard > heard else "fell silent"
        raise RunnerError(
            f"The board on {self._port} {how}: {command.name} had no answer after {self._patience:g} s. "
            "It may have crashed or restarted, or the line loses bytes."
        )

    def _seconds_for(self, payload_size: int) -> float:
        return encoded_size(payload_size) * _BITS_PER_BYTE / self._baud

    def _send(self, command: Command, payload: bytes) -> SerialFrame:
        self._sequence = (self._sequence + 1) % 256
        request = SerialFrame(command, self._sequence, payload)
        with self._connected():
            self._serial.write(request.encoded())
        return request

    def _frames(self, seconds: float) -> Iterator[SerialFrame | None]:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with self._connected():
                received = self._serial.read(self._serial.in_waiting or 1)
            self._heard += len(received)
            yield from self._decoder.feed(received)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunnerError(f"The connection to the board on {self._port} was lost ({error}).") from error
