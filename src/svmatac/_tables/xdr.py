"""A fast reader for pinned R data files: the subset of R's XDR serialization that plain tables use.

It does not validate its input, so it is only for files that are verified by hash.
"""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xopen import xopen

NA_INTEGER = -(2**31)
_SYMBOL, _PAIRLIST, _CHARACTERS, _NULL, _REFERENCE = 1, 2, 9, 254, 255
_LOGICALS, _INTEGERS, _REALS, _STRINGS, _LIST = 10, 13, 14, 16, 19
_ATTRIBUTES_FLAG = 1 << 9
_MAGIC_LENGTH = len(b"RDX3\nX\n")
_INT32 = struct.Struct(">i")


class RVector(NamedTuple):
    """An R vector: an array, a list of strings or a list of vectors, with its attributes."""

    values: Any
    attributes: dict[str, RVector]

    def get_column(self, name: str) -> Any:
        """Return the values of the column ``name`` of a data frame."""
        return self.values[self.attributes["names"].values.index(name)].values


def read_r_objects(path: Path) -> dict[str, RVector]:
    """Read the objects of a compressed ``.rda`` file, by name."""
    with xopen(path, "rb", threads=0) as file:
        parser = _Parser(file.read())
    format_version, _writer_version, _min_reader_version = (parser.read_integer() for _ in range(3))
    if format_version == 3:
        parser.read_text()  # The name of the native encoding.
    return parser.read_object()


class _Parser:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.offset = _MAGIC_LENGTH
        self.symbols: list[str] = []

    def read_integer(self) -> int:
        self.offset += 4
        return _INT32.unpack_from(self.content, self.offset - 4)[0]

    def read_text(self) -> str:
        """Read a string with a length prefix. NA has the length -1 and is read as an empty string."""
        length = max(self.read_integer(), 0)
        self.offset += length
        return self.content[self.offset - length : self.offset].decode()

    def read_array(self, dtype: str) -> np.ndarray:
        length = self.read_integer()
        array = np.frombuffer(self.content, f">{dtype}", length, self.offset)
        self.offset += array.nbytes
        return array.astype(dtype)

    def read_object(self) -> Any:
        flags = self.read_integer()
        type_code = flags & 0xFF
        values: Any
        if type_code == _CHARACTERS:
            return self.read_text()
        if type_code == _NULL:
            return {}
        if type_code == _REFERENCE:
            return self.symbols[(flags >> 8) - 1]
        if type_code == _SYMBOL:
            self.symbols.append(self.read_object())
            return self.symbols[-1]
        if type_code == _PAIRLIST:
            name, value = self.read_object(), self.read_object()
            return {name: value, **self.read_object()}
        if type_code in (_LOGICALS, _INTEGERS, _REALS):
            values = self.read_array("f8" if type_code == _REALS else "i4")
        elif type_code in (_STRINGS, _LIST):
            values = [self.read_object() for _ in range(self.read_integer())]
        else:
            raise ValueError(f"Unsupported R type code {type_code} at byte offset {self.offset - 4}.")
        return RVector(values, self.read_object() if flags & _ATTRIBUTES_FLAG else {})
