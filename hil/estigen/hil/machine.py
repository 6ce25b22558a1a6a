"""An emulated core with an image in its memory: calling a function, and counting its instructions and stack."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from estigen.hil.cores import Processor
from estigen.hil.errors import RunnerError
from estigen.hil.extras import optional
from estigen.hil.image import Image

_PAGE = 0x10000
_RETURN = 0x8000
"""Where a call returns to, and the emulator stops. The page below is left out, so that a null pointer faults."""

_STACK, _STACK_SIZE = 0x1000_0000, 0x10_0000
_PAINT = 0xA5
_SLOWDOWN_OF_HOOKS = 30
_DATA, _MOST_DATA = 0x2000_0000, 0x2000_0000
"""Cortex-M keeps the addresses beyond for devices."""


class Machine:
    """`subject` names the code in messages."""

    def __init__(self, core: Processor, image: Image, subject: str) -> None:
        self.core, self.image, self._subject = core, image, subject
        self._unicorn = unicorn = optional("unicorn", "ecu")
        if core.instruction_set == "riscv":
            names = unicorn.riscv_const
            self._cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
            self._cpu.ctl_set_cpu_model(getattr(names, f"UC_CPU_RISCV32_{core.model}"))
            self._sp, self._pc = names.UC_RISCV_REG_SP, names.UC_RISCV_REG_PC
            self._link, self._argument = names.UC_RISCV_REG_RA, names.UC_RISCV_REG_A0
        else:
            names = unicorn.arm_const
            thumb = core.instruction_set == "thumb"
            self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB if thumb else unicorn.UC_MODE_ARM)
            self._cpu.ctl_set_cpu_model(getattr(names, f"UC_CPU_ARM_{core.model}"))
            self._sp, self._pc = names.UC_ARM_REG_SP, names.UC_ARM_REG_PC
            self._link, self._argument = names.UC_ARM_REG_LR, names.UC_ARM_REG_R0
            if not thumb:
                self._cpu.reg_write(names.UC_ARM_REG_C1_C0_2, 0xF << 20)
                self._cpu.reg_write(names.UC_ARM_REG_FPEXC, 1 << 30)
        end = max(section.address + section.size for section in image.sections.values())
        self._cpu.mem_map(_RETURN, _pages(end) - _RETURN)
        for section in image.sections.values():
            self.write(section.address, section.content)
        self._cpu.mem_map(_STACK, _STACK_SIZE)
        self.write(_STACK, bytes([_PAINT]) * _STACK_SIZE)
        self._mapped, self._slowdown = 0, 1

    def write(self, address: int, content: bytes) -> None:
        self._cpu.mem_write(address, content)

    def read(self, address: int, size: int) -> bytearray:
        return bytearray(self._cpu.mem_read(address, size))

    def reserve(self, size: int) -> int:
        """The address of this many bytes for a call's data. The next reservation takes their place."""
        if size > _MOST_DATA:
            raise RunnerError(f"An emulated core takes {_MOST_DATA >> 20} MiB of samples at once. Give it fewer.")
        if size > self._mapped:
            if self._mapped:
                self._cpu.mem_unmap(_DATA, self._mapped)
            self._mapped = _pages(size)
            self._cpu.mem_map(_DATA, self._mapped)
        return _DATA

    def call(self, function: str, argument: int, seconds: float) -> None:
        thumb = self.core.instruction_set == "thumb"
        self._cpu.reg_write(self._sp, _STACK + _STACK_SIZE)
        self._cpu.reg_write(self._link, _RETURN | thumb)
        self._cpu.reg_write(self._argument, argument)
        microseconds = int(seconds * self._slowdown * 1e6)
        try:
            self._cpu.emu_start(self.image.symbols[function].address | thumb, _RETURN, timeout=microseconds)
        except self._unicorn.UcError as error:
            raise RunnerError(f"{self._subject} crashed on the {self.core.name}, {self._place()}: {error}.") from error
        if self._cpu.reg_read(self._pc) != _RETURN:
            raise RunnerError(f"{self._subject} hangs on the {self.core.name}, {self._place()}.")

    def instructions(self, function: str, work: Callable[[], object]) -> list[int]:
        """The instructions of each call that the harness makes to the function, those that it calls included.

        An instruction whose condition fails counts too, since it takes a cycle.
        """
        entry, harness = self.image.symbols[function].address, self.image.sections[".harness"]
        counts: list[int] = []
        lengths: dict[tuple[int, int], int] = {}
        inside = False

        def enter_block(_: Any, address: int, size: int, __: Any) -> None:
            nonlocal inside
            if address in harness:
                inside = False
            elif inside or address == entry:
                if not inside:
                    counts.append(0)
                    inside = True
                if (address, size) not in lengths:
                    lengths[address, size] = self._length(address, size)
                counts[-1] += lengths[address, size]

        with self._hooked(self._unicorn.UC_HOOK_BLOCK, enter_block):
            work()
        return counts

    def stack(self, function: str, work: Callable[[], object]) -> int:
        """The bytes of stack below the function's entry: reserved during the work, or written in any call so far."""
        entry = self.image.symbols[function].address
        top, lowest = 0, _STACK + _STACK_SIZE

        def enter_instruction(cpu: Any, address: int, *_: Any) -> None:
            nonlocal top, lowest
            pointer = cpu.reg_read(self._sp)
            lowest = min(lowest, pointer)
            if address == entry:
                top = pointer

        with self._hooked(self._unicorn.UC_HOOK_CODE, enter_instruction):
            work()
        written = np.frombuffer(self.read(_STACK, _STACK_SIZE), np.uint8) != _PAINT
        return top - min(lowest, _STACK + int(written.argmax()) if written.any() else lowest)

    @contextmanager
    def _hooked(self, event: int, callback: Callable[..., None]) -> Iterator[None]:
        # Code that was translated earlier does not see a change of hooks.
        hook = self._cpu.hook_add(event, callback)
        self._forget_translations()
        self._slowdown = _SLOWDOWN_OF_HOOKS
        try:
            yield
        finally:
            self._slowdown = 1
            self._cpu.hook_del(hook)
            self._forget_translations()

    def _forget_translations(self) -> None:
        for name in (".harness", ".text"):
            section = self.image.sections[name]
            self._cpu.ctl_remove_cache(section.address, section.address + section.size)

    def _length(self, address: int, size: int) -> int:
        """The instructions in a block. The first half-word of each says whether it has two bytes or four."""
        if self.core.instruction_set == "arm":
            return size // 4
        halves = np.frombuffer(self.read(address, size), "<u2")
        wide = (halves >= 0xE800 if self.core.instruction_set == "thumb" else halves & 3 == 3).tolist()
        count = place = 0
        while place < len(wide):
            count, place = count + 1, place + 1 + wide[place]
        return count

    def _place(self) -> str:
        address = self._cpu.reg_read(self._pc)
        return next((f"in {name}" for name, span in self.image.symbols.items() if address in span), f"at {address:#x}")


def _pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE
