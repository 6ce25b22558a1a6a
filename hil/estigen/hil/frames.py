"""The frames of the serial protocol. `firmware/estigen_hil.c` is the other end.

A frame is a command, a sequence number, a payload and the CRC-32 of those, stuffed as in SLIP (RFC 1055) and with END
on both sides, so that either end finds the next frame after any damage.
"""

import zlib
from dataclasses import dataclass
from enum import IntEnum

VERSION = 1
ANSWER = 0x80
"""Added to the command that is answered."""

END = b"\xc0"
_ESCAPE, _ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb", b"\xdb\xdc", b"\xdb\xdd"
_HEAD_SIZE, _CRC_SIZE = 2, 4


class Command(IntEnum):
    HELLO = 1
    RESET = 2
    SET_STATE = 3
    GET_STATE = 4
    STEP = 5
    DAMAGED = 0xFE
    REFUSED = 0xFF


@dataclass(frozen=True)
class SerialFrame:
    command: int
    sequence: int
    payload: bytes = b""

    def encoded(self) -> bytes:
        message = bytes([self.command, self.sequence]) + self.payload
        checked = message + zlib.crc32(message).to_bytes(_CRC_SIZE, "little")
        return END + checked.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(END, _ESCAPED_END) + END


def encoded_size(payload_size: int) -> int:
    """The most bytes that a frame takes."""
    return 2 * (_HEAD_SIZE + payload_size + _CRC_SIZE + 1)


class Decoder:
    """Splits a stream into frames. It keeps no more bytes than a frame with the longest payload takes."""

    def __init__(self, longest_payload: int) -> None:
        self._limit = encoded_size(longest_payload)
        self._pending = b""

    def feed(self, received: bytes) -> list[SerialFrame | None]:
        """The frames that these bytes complete, with None for each that is damaged."""
        *whole, rest = (self._pending + received).split(END)
        self._pending = rest[: self._limit + 1]
        return [_decoded(stuffed) if len(stuffed) <= self._limit else None for stuffed in whole if stuffed]


def _decoded(stuffed: bytes) -> SerialFrame | None:
    checked = stuffed.replace(_ESCAPED_END, END).replace(_ESCAPED_ESCAPE, _ESCAPE)
    if len(checked) < _HEAD_SIZE + _CRC_SIZE:
        return None
    frame = SerialFrame(checked[0], checked[1], checked[_HEAD_SIZE:-_CRC_SIZE])
    return frame if frame.encoded() == END + stuffed + END else None
