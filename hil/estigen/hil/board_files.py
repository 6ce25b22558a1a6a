"""The sources of a board's firmware, and the image for the board that QEMU emulates."""

import hashlib
from collections.abc import Mapping
from importlib.resources import files as package_files

from estigen.codegen.program import Program, width
from estigen.hil.cores import CORES
from estigen.hil.harness import harness_values
from estigen.hil.host import c_sources
from estigen.hil.image import link
from estigen.templates import render

FINGERPRINT_SIZE = 8
QEMU_BOARD = "mps2-an386"
_PORTABLE = ("estigen_hil.h", "estigen_hil.c")
_PORT, _LINKER_SCRIPT = f"{QEMU_BOARD}/port.c", f"{QEMU_BOARD}/link.ld"


def fingerprint(program: Program, files: Mapping[str, bytes]) -> bytes:
    """Tells one design's C from another's, whichever line ends it was checked out with."""
    lines = [line for _, source in sorted(c_sources(program, files).items()) for line in source.splitlines()]
    return hashlib.sha256(b"\n".join(lines)).digest()[:FINGERPRINT_SIZE]


def firmware_sources(program: Program, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """What any board compiles beside the estimator: the portable loop, and the file that joins the two."""
    joint = render(
        "c/board.c.j2",
        **harness_values(program, files),
        fingerprint=fingerprint(program, files),
        longest_row=max(1, width(program.inputs), width(program.outputs), width(program.states)),
    )
    return {**{name: _shipped(name) for name in _PORTABLE}, "estigen_hil_design.c": joint.encode()}


def qemu_port() -> dict[str, bytes]:
    return {name: _shipped(name) for name in (_PORT, _LINKER_SCRIPT)}


def qemu_image(program: Program, files: Mapping[str, bytes]) -> bytes:
    """The ELF file for `qemu-system-arm -M mps2-an386 -kernel`."""
    sources = {**c_sources(program, files), **firmware_sources(program, files), "board-port.c": _shipped(_PORT)}
    return link(sources, CORES["cortex-m4f"].flags(), _shipped(_LINKER_SCRIPT)).elf


def _shipped(name: str) -> bytes:
    return package_files("estigen.hil").joinpath(f"firmware/{name}").read_bytes()
