"""Every generated file of a program."""

from estigen.codegen.c.files import c_files
from estigen.codegen.onnx_model import onnx_model
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program


def emit(program: Program) -> dict[str, bytes]:
    """`NAME.h`, `NAME.c` and `NAME.onnx`. The same program gives the same bytes."""
    return {**c_files(optimise(program)), f"{program.name}.onnx": onnx_model(program.floating)}
