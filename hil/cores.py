"""The cores that generated code is cross-compiled for."""

from dataclasses import dataclass
from typing import Literal

from estigen.hil.errors import RunnerError

InstructionSet = Literal["thumb", "arm", "riscv"]


@dataclass(frozen=True)
class Core:
    """`triple` and `cpu` are zig's names for it, and `model` is unicorn's. `fuses`: it has a fused multiply-add."""

    name: str
    triple: str
    cpu: str
    instruction_set: InstructionSet
    model: str
    fuses: bool = False

    def flags(self, fused: bool = False) -> tuple[str, ...]:
        contraction = "-ffp-contract=fast" if fused else "-ffp-contract=off"
        return ("-target", self.triple, f"-mcpu={self.cpu}", "-O2", contraction, "-ffreestanding")


# `-slowfpvmlx` allows the multiply-add that rounds twice, and so gives the same bits as a multiply and an add.
CORES = {
    core.name: core
    for core in (
        Core("cortex-m4f", "thumb-freestanding-eabihf", "cortex_m4+vfp4d16sp-slowfpvmlx", "thumb", "CORTEX_M4", True),
        Core("cortex-m0", "thumb-freestanding-eabi", "cortex_m0plus", "thumb", "CORTEX_M0"),
        Core("cortex-r5", "arm-freestanding-eabihf", "cortex_r5-slowfpvmlx", "arm", "CORTEX_R5F"),
        Core("rv32", "riscv32-freestanding-none", "generic_rv32+m+a+c", "riscv", "SIFIVE_E31"),
    )
}


def core_named(name: str) -> Core:
    if name not in CORES:
        raise RunnerError(f"There is no core {name!r}. Choose from: {', '.join(CORES)}.")
    return CORES[name]
