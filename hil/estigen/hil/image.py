"""C cross-compiled and linked for a core, as an ELF image."""

import io
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

from estigen.hil.compiler import compile_c, zig_compiler
from estigen.hil.extras import optional

_ALLOCATED = 2
_LINKER_SCRIPT = "emulated.ld"


@dataclass(frozen=True)
class Extent:
    """A section or a symbol. `content` is empty for a symbol, and for memory that starts as zeros."""

    address: int
    size: int
    content: bytes = b""

    def __contains__(self, address: int) -> bool:
        return self.address <= address < self.address + self.size


@dataclass(frozen=True)
class Image:
    """`elf` is the file. A function's address in `symbols` is that of its first instruction, without a Thumb bit."""

    elf: bytes
    sections: Mapping[str, Extent]
    symbols: Mapping[str, Extent]

    @classmethod
    def read(cls, elf: bytes) -> Self:
        parsed = optional("elftools.elf.elffile", "ecu").ELFFile(io.BytesIO(elf))
        sections = {
            section.name: Extent(
                section["sh_addr"], section["sh_size"], b"" if section["sh_type"] == "SHT_NOBITS" else section.data()
            )
            for section in parsed.iter_sections()
            if section["sh_flags"] & _ALLOCATED
        }
        symbols = {
            symbol.name: Extent(symbol["st_value"] & ~int(symbol["st_info"]["type"] == "STT_FUNC"), symbol["st_size"])
            for symbol in parsed.get_section_by_name(".symtab").iter_symbols()
            if symbol["st_info"]["type"] in ("STT_FUNC", "STT_OBJECT")
        }
        return cls(elf, sections, symbols)

    def size(self, *sections: str) -> int:
        return sum(self.sections[name].size for name in sections if name in self.sections)


def link(sources: Mapping[str, bytes], flags: Sequence[str], script: bytes | None = None) -> Image:
    """Build an image with zig. Without a linker script it is laid out for the emulator, and starts at `Run`."""
    script = script or files("estigen.hil").joinpath(_LINKER_SCRIPT).read_bytes()
    flags = [*flags, "-g", "-fno-unwind-tables", "-ffunction-sections", "-fdata-sections", "-Wl,-T,image.ld"]
    with tempfile.TemporaryDirectory(prefix="estigen-") as folder:
        built = compile_c(Path(folder), {**sources, "image.ld": script}, "image.elf", flags, zig_compiler())
        return Image.read(built.read_bytes())
