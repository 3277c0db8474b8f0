"""Frames between a runner and its parent: tuples of plain values, the first naming a method."""

import marshal
import socket
import struct
from typing import Any

Frame = tuple[Any, ...]

_LENGTH = struct.Struct("I")


def pack(frames: list[Frame]) -> bytes:
    content = marshal.dumps(frames)
    return _LENGTH.pack(len(content)) + content


class Reader:
    def __init__(self, source: socket.socket) -> None:
        self._source = source
        self._buffer = bytearray()

    def read(self) -> list[Frame]:
        """The frames that one `recv` completes. Raises EOFError when the other side is gone."""
        try:
            chunk = self._source.recv(65_536)
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise EOFError
        buffer, start, frames = self._buffer, 0, []
        buffer += chunk
        while (body := start + _LENGTH.size) <= len(buffer):
            end = body + _LENGTH.unpack_from(buffer, start)[0]
            if end > len(buffer):
                break
            frames += marshal.loads(buffer[body:end])
            start = end
        del buffer[:start]
        return frames
