"""The ONNX model under ONNX Runtime."""

from collections.abc import Mapping

import numpy as np
import onnxruntime

from estigen.codegen.interpreter import Step
from estigen.codegen.onnx_model import state_pieces
from estigen.codegen.operations import Array
from estigen.codegen.optimiser import WHOLE_TENSORS
from estigen.codegen.program import Program
from estigen.hil.errors import RunnerError
from estigen.hil.runner import BatchRunner, file_of

_FATAL_ONLY = 4


class OnnxRunner(BatchRunner):
    """Runs `NAME.onnx` among the files, with the graph optimisations that users get by default."""

    label = "ONNX"
    unroll = WHOLE_TENSORS

    def __init__(self, program: Program, files: Mapping[str, bytes]) -> None:
        super().__init__(program.floating)
        self._pieces = state_pieces(self.program)
        self.output_rounding = float(np.finfo(np.float32).eps) if self.dtype != np.float32 else 0.0
        self._file = f"{program.name}.onnx"
        model = file_of(files, self._file)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise RunnerError(f"ONNX Runtime cannot load {self._file}: {error}") from error

    def _step(self, inputs: Array, state: Array) -> Step:
        wanted = [self.program.outputs_name, "status", "next_state"]
        with np.errstate(all="ignore"):
            blocks = [state.astype(np.float32)]
            while len(blocks) < self._pieces:
                state = state - blocks[-1]
                blocks.append(state.astype(np.float32))
            inputs, state = inputs.astype(np.float32), np.hstack(blocks)
        try:
            outputs, status, following = self._session.run(wanted, {self.program.inputs_name: inputs, "state": state})
        except Exception as error:
            raise RunnerError(f"ONNX Runtime cannot run {self._file}: {error}") from error
        if (outputs.shape, status.shape, following.shape) != (
            (len(inputs), self.output_width),
            (len(inputs), 1),
            state.shape,
        ):
            raise RunnerError(f"{self._file} has other outputs than this design. Build again.")
        with np.errstate(invalid="ignore"):
            following = following.reshape(len(inputs), self._pieces, self.state_width).sum(axis=1, dtype=self.dtype)
        return Step(outputs, status[:, 0].astype(np.int64), following)
