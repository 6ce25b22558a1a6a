"""The program's interpreter as a runner. It needs no compiler, and gives the same bits as the C."""

from estigen.codegen import interpreter
from estigen.codegen.operations import Array
from estigen.codegen.passes.optimiser import optimise
from estigen.hil.runner import BatchRunner


class InterpretedRunner(BatchRunner):
    label = "Interpreter"

    def _step(self, inputs: Array, state: Array) -> interpreter.Step:
        return interpreter.step(optimise(self.program), inputs, state)
