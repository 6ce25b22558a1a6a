"""The ONNX model under ONNX Runtime."""

from collections.abc import Mapping

import numpy as np
import onnxruntime

from estigen.codegen.interpreter import Step
from estigen.codegen.operations import FORMATS, Array
from estigen.codegen.passes.optimiser import WHOLE_TENSORS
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
        self._file = f"{program.name}.onnx"
        model = file_of(files, self._file)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise RunnerError(f"ONNX Runtime cannot load {self._file}: {error}") from error
        wanted = f"tensor({FORMATS[self.program.arithmetic].real})"
        if any(port.type != wanted for port in (*self._session.get_inputs(), *self._session.get_outputs())):
            raise RunnerError(
                f"The ports of {self._file} are not {self.program.arithmetic}, as the design's are. Build again."
            )

    def _step(self, inputs: Array, state: Array) -> Step:
        wanted = [self.program.outputs_name, "status", "next_state"]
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
        return Step(outputs, status[:, 0].astype(np.int64), following)
