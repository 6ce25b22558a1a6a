"""The cores that generated code is cross-compiled for."""

from dataclasses import dataclass
from typing import Literal

from estigen.hil.errors import RunnerError

InstructionSet = Literal["thumb", "arm", "riscv"]


@dataclass(frozen=True)
class Processor:
    """`triple` and `cpu` are zig's names for it, and `model` is unicorn's.

    `fusing_cpu` makes the compiler use the fused multiply-add, on a core that has one.
    """

    name: str
    triple: str
    cpu: str
    instruction_set: InstructionSet
    model: str
    fusing_cpu: str | None = None

    def flags(self, fused: bool = False) -> tuple[str, ...]:
        cpu, contraction = (self.fusing_cpu, "fast") if fused and self.fusing_cpu else (self.cpu, "off")
        return ("-target", self.triple, f"-mcpu={cpu}", "-O2", f"-ffp-contract={contraction}", "-ffreestanding")


_M4F = "cortex_m4+vfp4d16sp"

# `-slowfpvmlx` allows the multiply-add that rounds twice, and so gives the same bits as a multiply and an add.
CORES = {
    core.name: core
    for core in (
        Processor(
            "cortex-m4f", "thumb-freestanding-eabihf", f"{_M4F}-slowfpvmlx", "thumb", "CORTEX_M4", f"{_M4F}-slowfpvfmx"
        ),
        Processor("cortex-m0", "thumb-freestanding-eabi", "cortex_m0plus", "thumb", "CORTEX_M0"),
        Processor("cortex-r5", "arm-freestanding-eabihf", "cortex_r5-slowfpvmlx", "arm", "CORTEX_R5F"),
        Processor("rv32", "riscv32-freestanding-none", "generic_rv32+m+a+c", "riscv", "SIFIVE_E31"),
    )
}


def core_named(name: str) -> Processor:
    if name not in CORES:
        raise RunnerError(f"There is no core {name!r}. Choose from: {', '.join(CORES)}.")
    return CORES[name]
