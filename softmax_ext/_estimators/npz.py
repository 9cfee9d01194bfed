"""Named arrays as an .npz file: written whole or not at all, and read without trust."""

import io
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

COMPRESSIONS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED  # the two that NumPy writes
LEVEL = 4  # the quickest at which zlib packs zeros 1000 to 1; below it, under a quarter of that
N_PIECES, PIECE = 32, 256  # of an array, to try compression on; and the bytes in each


def write_arrays(arrays: Mapping[str, np.ndarray], path: str | os.PathLike[str]) -> None:
    """The path holds its old file or the whole new one, whatever interrupts this."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)}: its folder does not exist")
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            if target.is_file():
                shutil.copymode(target, partial)
            _write_entries(arrays, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _write_entries(arrays: Mapping[str, np.ndarray], file: BinaryIO) -> None:
    """As `np.savez`, but each entry is compressed or not as suits it."""
    with zipfile.ZipFile(file, "w", compresslevel=LEVEL) as archive:
        for name, array in arrays.items():
            archive.compression = zipfile.ZIP_DEFLATED if _shrinks(array) else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def _shrinks(array: np.ndarray) -> bool:
    """Whether compression halves a sample. Dense floats would take ten times as long, for 4%."""
    if array.nbytes <= N_PIECES * PIECE:
        return False
    content = array.ravel("K").view(np.uint8)
    # Evenly spaced pieces could all fall on the same few columns.
    starts = np.random.default_rng(0).integers(len(content) - PIECE, size=(N_PIECES, 1))
    sample = content[starts + np.arange(PIECE)].tobytes()
    return 2 * len(zlib.compress(sample, LEVEL)) < len(sample)


def read_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    """The arrays of an .npz file, each checked against its checksum before it is parsed.

    np.load believes an array's own header. If that is damaged, it allocates any size, or stops
    short of the entry's end and so never reaches the checksum.
    """
    if file.read(2) != b"PK":
        raise ValueError("it is empty or not a NumPy archive, so it is not a saved model")
    size, arrays = file.seek(0, os.SEEK_END), {}
    try:
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                if entry.compress_size > size or entry.compress_type not in COMPRESSIONS:
                    raise ValueError(f"bad size or compression for {entry.filename!r}")
                if entry.filename.endswith(".npy"):
                    arrays[entry.filename.removesuffix(".npy")] = _parse_array(archive.read(entry))
    except MemoryError:  # no size was taken on trust, so the machine is at fault and not the file
        raise
    except Exception as error:  # zipfile, zlib and NumPy's parser have a dozen kinds between them
        raise ValueError(f"it is truncated or damaged ({error})") from None
    return arrays


def _parse_array(content: bytes) -> np.ndarray:
    """The array in a .npy file, which must be exactly as large as its header says."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(content, dtype, offset=stream.tell())  # which refuses objects
    return values.reshape(shape, order="F" if fortran else "C").copy("K")
