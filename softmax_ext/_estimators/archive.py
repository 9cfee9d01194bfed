"""Models as NumPy archives with no pickle inside. docs/file-format.md describes the layout."""

import datetime
import importlib
import io
import json
import math
import os
import secrets
import shutil
import zipfile
import zoneinfo
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

FORMAT, VERSION = "softmax_ext", 1
PLAIN_KINDS = "biufSUMm"  # the dtypes that a .npy file holds without pickle
COMPRESSIONS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED  # the two that NumPy writes


class Contents(NamedTuple):
    """What a file says of a model."""

    estimator: str  # the name of its class
    parameters: dict[str, Any]
    state: dict[str, Any]


class NotSaved:
    """Stands for a parameter whose value `save` could not store."""

    def __init__(self, description: str) -> None:
        self.description = description

    def __repr__(self) -> str:
        return f"<not saved: {self.description}>"


def fitted_part(state: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in state.items() if name.endswith("_") and name[0] != "_"}


def _encode(value: Any, arrays: dict[str, np.ndarray], name: str) -> object:
    """A value as JSON, with any arrays in it moved to `arrays`; or else TypeError."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is float:
        return {"float": repr(value)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in PLAIN_KINDS:
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if kind in (list, tuple, dict) or (isinstance(value, np.ndarray) and value.ndim == 1):
        tag = "objects" if isinstance(value, np.ndarray) else kind.__name__
        items = value.items() if kind is dict else value
        return {tag: [_encode(item, arrays, f"{name}.{i}") for i, item in enumerate(items)]}
    if kind is datetime.date:
        return {"date": value.isoformat()}
    if kind is datetime.datetime or (
        kind.__name__ == "Timestamp" and isinstance(value, datetime.datetime)
    ):
        return {kind.__name__.lower(): [value.isoformat(), getattr(value.tzinfo, "key", None)]}
    if kind is NotSaved:
        return {"not saved": value.description}
    raise TypeError(kind.__name__)


def _decode(value: object, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag in ("list", "tuple", "objects", "dict"):
        items = [_decode(item, arrays) for item in content]
        makers = {"list": list, "tuple": tuple, "dict": dict}
        return np.fromiter(items, object, len(items)) if tag == "objects" else makers[tag](items)
    if tag in ("datetime", "timestamp"):
        text, zone = content
        if tag == "datetime":
            moment = datetime.datetime.fromisoformat(text)
        else:
            moment = importlib.import_module("pandas").Timestamp(text)
        return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    parse = {"float": float, "date": datetime.date.fromisoformat, "not saved": NotSaved}[tag]
    return parse(content)


def _state_of(model: BaseEstimator) -> dict[str, object]:
    state = fitted_part(vars(model))
    if getattr(model, "_progression", None) is not None:
        state["optimizer"] = model._progression._asdict()
    if getattr(model, "_columns_seen", None) is not None:
        state["columns"] = model._columns_seen.fields()
    return state


def write(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, np.ndarray] = {}
    parameters, state = {}, {}
    for name, value in model.get_params(deep=False).items():
        try:
            parameters[name] = _encode(value, arrays, name)
        except TypeError:
            parameters[name] = {"not saved": f"a {type(value).__name__}"}
    for name, value in _state_of(model).items():
        try:
            state[name] = _encode(value, arrays, name)
        except TypeError as error:
            raise ValueError(
                f"{name} holds a {error}, which cannot be saved. Labels must be strings, numbers, "
                "booleans or dates; otherwise use pickle."
            ) from None
    contents = Contents(type(model).__name__, parameters, state)
    header = {"format": FORMAT, "version": VERSION, **contents._asdict()}
    arrays["header"] = np.array(json.dumps(header).encode())

    # The path holds its old file or the whole new one, whatever interrupts this.
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)}: its folder does not exist")
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            if target.is_file():
                shutil.copymode(target, partial)
            np.savez(file, **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def read(file: BinaryIO) -> Contents:
    arrays = _read_arrays(file)
    header = json.loads(arrays["header"].item()) if "header" in arrays else {}
    if header.get("format") != FORMAT:
        raise ValueError("it is an archive, but not a model saved by softmax_ext")
    if header["version"] > VERSION:
        raise ValueError(
            f"it has format version {header['version']}, newer than the {VERSION} that this "
            "release reads; upgrade softmax_ext"
        )
    parameters, state = (
        {name: _decode(value, arrays) for name, value in header[part].items()}
        for part in ("parameters", "state")
    )
    return Contents(header["estimator"], parameters, state)


def _read_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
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
