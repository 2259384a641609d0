"""The checksum of a saved result: a CRC-32 of the whole netCDF file, appended to it.

HDF5 ignores what follows the end that its superblock states, and drops it when it writes the file. So other
programs open the file as usual, and one that they have changed has no checksum. Being outside, the checksum
also covers labels and HDF5's own structures, and is checked before HDF5 reads them.
"""

import os
import zlib
from typing import IO

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_TRAILER = b"\nlikebayes crc32 %08x\n"
_TRAILER_BYTES = len(_TRAILER % 0)
_END_ADDRESS_AT = {0: 40, 1: 44, 2: 28, 3: 28}  # by the superblock's version, with addresses of 8 bytes
_BLOCK_BYTES = 2**20


def checksum_trailer(netcdf: bytes) -> bytes:
    return _TRAILER % zlib.crc32(netcdf)


def fails_checksum(file: IO[bytes]) -> bool:
    """Whether an HDF5 file has a checksum and does not match it.

    The file's length tells whether it has one, since the trailer itself may be what was damaged.
    """
    length = file.seek(0, os.SEEK_END) - _TRAILER_BYTES
    if length != _stated_length(file):
        return False
    file.seek(0)
    crc = 0
    for start in range(0, length, _BLOCK_BYTES):
        crc = zlib.crc32(file.read(min(_BLOCK_BYTES, length - start)), crc)
    return file.read() != _TRAILER % crc


def _stated_length(file: IO[bytes]) -> int | None:
    file.seek(len(HDF5_SIGNATURE))
    version = int.from_bytes(file.read(1))
    if version not in _END_ADDRESS_AT:
        return None
    file.seek(_END_ADDRESS_AT[version])
    return int.from_bytes(file.read(8), "little")
