"""The record that `NAME_save` writes: a layout identifier, a checksum, and the states that persist."""

import zlib

import numpy as np

from estigen.codegen.operations import FORMATS, Array
from estigen.codegen.program import Program, spans, width


def layout_identifier(*meaning: object) -> int:
    """A number for what a record's values mean, which is never zero."""
    return zlib.crc32(ascii(meaning).encode()) | 1


def saved_places(program: Program) -> list[int]:
    """Where the saved values lie in the canonical state."""
    located = zip(program.states, spans(program.states), strict=True)
    return [place for state, span in located if state.persist for place in range(span.start, span.stop)]


def record_size(program: Program) -> int:
    return 8 + len(saved_places(program)) * FORMATS[program.arithmetic].bytes


def pack(program: Program, state: Array) -> bytes:
    """The record of a canonical state, as a little-endian core holds it."""
    layout = program.record_layout.to_bytes(4, "little")
    values = state[saved_places(program)].astype(f"<f{FORMATS[program.arithmetic].bytes}").tobytes()
    return layout + zlib.crc32(layout + values).to_bytes(4, "little") + values


def unpack(program: Program, record: bytes) -> Array | None:
    """The canonical state with the saved values and zeros, or None if the record does not match."""
    if len(record) != record_size(program):
        return None
    number_format = FORMATS[program.arithmetic]
    state = np.zeros(width(program.states), number_format.dtype)
    state[saved_places(program)] = np.frombuffer(record, f"<f{number_format.bytes}", offset=8)
    return state if pack(program, state) == record else None
