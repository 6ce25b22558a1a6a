"""The generated C, compiled for this computer. It runs in a process of its own, where a crash or a hang is harmless."""

import signal
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from estigen.codegen import record
from estigen.codegen.operations import Array
from estigen.codegen.passes.placement import operations
from estigen.codegen.program import Program
from estigen.hil.compiler import compile_c
from estigen.hil.errors import RunnerError
from estigen.hil.harness import harness_values
from estigen.hil.runner import Runner, RunnerTrace, file_of
from estigen.templates import render

_RUN, _SAVE, _RESTORE = 0x52554E2E, 0x53415645, 0x52455354
_PATIENCE = 10.0
_SECONDS_PER_OPERATION = 2e-8
"""Some fifty times what an operation takes, so that only a hang runs out of time."""


def c_sources(program: Program, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The program's C among the files: its header and source, and its calibration files if the source uses them."""
    name = program.name
    sources = {file: file_of(files, file) for file in (f"{name}.h", f"{name}.c")}
    if f'#include "{name}_calibration.h"'.encode() in sources[f"{name}.c"]:
        sources |= {file: file_of(files, file) for file in (f"{name}_calibration.h", f"{name}_calibration.c")}
    return sources


def macro_values(program: Program, files: Mapping[str, bytes], macros: Iterable[str]) -> dict[str, float]:
    """What the compiler makes of those of the macros that the header among the files defines."""
    header, printer = f"{program.name}.h", render("c/macros.c.j2", name=program.name, macros=macros).encode()
    with tempfile.TemporaryDirectory(prefix="estigen-") as folder:
        sources = {header: file_of(files, header), "print-macros.c": printer}
        executable = compile_c(Path(folder), sources, "print-macros.exe", [])
        try:
            printed = subprocess.check_output([executable], stdin=subprocess.DEVNULL, text=True, timeout=_PATIENCE)
            return {macro: float(value) for macro, value in map(str.split, printed.splitlines())}
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            raise RunnerError(f"The macros of {header} cannot be evaluated: {error}") from error


class HostRunner(Runner):
    """Compiles and runs the C among the files. It is stopped if it is `patience` seconds late with an answer."""

    label = "C"
    has_records = True

    def __init__(
        self,
        program: Program,
        files: Mapping[str, bytes],
        flags: Sequence[str] = ("-O1",),
        compiler: Sequence[str] | None = None,
        patience: float = _PATIENCE,
    ) -> None:
        super().__init__(program)
        commands = {_RUN: "Run", _SAVE: "Save", _RESTORE: "Restore"}
        harness = render("c/host.c.j2", **harness_values(program, files), commands=commands).encode()
        self._patience = patience
        self._seconds_per_row = (operations(program) + self.state_width + 100) * _SECONDS_PER_OPERATION
        with ExitStack() as resources:
            folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="estigen-")))
            sources = {**c_sources(program, files), "host-harness.c": harness}
            self._server = _Server(compile_c(folder, sources, "host-harness.exe", flags, compiler), f"{program.name}.c")
            resources.callback(self._server.stop)
            self._release = weakref.finalize(self, resources.pop_all().close)

    def close(self) -> None:
        self._release()

    def _run(self, inputs: Array, edges: Array, state: Array | None, record_states: bool) -> RunnerTrace:
        rows, runs = len(inputs), len(edges) - 1
        outputs, status = np.empty((rows, self.output_width), self.dtype), np.empty(rows, np.uint32)
        last, before = (np.empty((count, self.state_width), self.dtype) for count in (runs, rows * record_states))
        self._server.ask(
            (_RUN, runs, state is not None, record_states),
            [edges, inputs] if state is None else [edges, inputs, state],
            [outputs, status, last, before],
            self._patience + rows * self._seconds_per_row,
        )
        return RunnerTrace(outputs, status.astype(np.int64), last, before if record_states else None)

    def _save(self, state: Array) -> bytes:
        saved = np.empty(record.record_size(self.program), np.uint8)
        self._server.ask((_SAVE, 0, 0, 0), [state], [saved], self._patience)
        return saved.tobytes()

    def _restore(self, saved: bytes, seconds_off: float) -> bool:
        answer = np.empty(self.state_width + 1, self.dtype)
        data = [np.frombuffer(saved, np.uint8), self._matrix([[seconds_off]], 1, "seconds")]
        self._server.ask((_RESTORE, 0, 0, 0), data, [answer], self._patience)
        self.state = answer[:-1]
        return bool(answer[-1])


class _Server:
    """The harness's process, and a thread that ends it when an answer is overdue."""

    def __init__(self, executable: Path, source: str) -> None:
        self._source = source
        self._messages = executable.with_name("messages.txt")
        try:
            with self._messages.open("wb") as messages:
                self._process = subprocess.Popen(
                    [executable], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=messages, cwd=executable.parent
                )
        except OSError as error:
            raise RunnerError(
                f"The compiled {source} does not start: {error.strerror}. CC must build programs for this computer, "
                "and the temporary folder (TMPDIR) must allow them to run."
            ) from error
        self._deadline: float | None = None
        self._overdue = False
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def ask(self, request: tuple[int, int, int, int], data: list[Array], answers: list[Array], seconds: float) -> None:
        """Send a request and its data, and fill the arrays of the answer."""
        to_code, from_code = self._process.stdin, self._process.stdout
        if self._stopped.is_set() or to_code is None or from_code is None:
            raise RunnerError(f"The runner of {self._source} has been closed.")
        echo = np.zeros(1, np.int64)
        self._deadline = time.monotonic() + seconds
        try:
            with suppress(OSError):  # A process that has died leaves the echo at zero.
                to_code.writelines(_bytes_of(array) for array in (np.array(request, np.int64), *data))
                to_code.flush()
                for array in (*answers, echo):
                    from_code.readinto(_bytes_of(array))  # type: ignore[attr-defined]
            if echo[0] != request[0]:
                raise RunnerError(self._diagnosis(seconds))
        except BaseException:
            self.stop()
            raise
        finally:
            self._deadline = None

    def stop(self) -> None:
        self._stopped.set()
        self._process.kill()
        with suppress(OSError), self._process:
            pass

    def _watch(self) -> None:
        while not self._stopped.wait(0.2):
            if (deadline := self._deadline) is not None and time.monotonic() > deadline:
                self._overdue = True
                self._process.kill()

    def _diagnosis(self, seconds: float) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1.0)
        code = self._process.returncode
        if self._overdue:
            return f"{self._source} hangs: it had not answered after {seconds:.0f} s."
        if code is None:
            return f"{self._source} writes to the standard output, which garbles its answers. Remove the printing."
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        with self._messages.open(errors="replace") as messages:
            return f"{self._source} crashed ({cause}). {messages.read(1000)}".strip()


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
