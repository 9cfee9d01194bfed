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
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._data.shard import Columns
from .._descent.trainer import Progression
from .base import NotSaved
from .regression import SoftmaxRegression
from .search import SoftmaxRegressionCV
from .sgd import SoftmaxSGD

FORMAT, VERSION = "softmax_ext", 1
ESTIMATORS = {kind.__name__: kind for kind in (SoftmaxRegression, SoftmaxRegressionCV, SoftmaxSGD)}
PLAIN_KINDS = "biufSUMm"  # the dtypes that a .npy file holds without pickle
COMPRESSIONS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED  # the two that NumPy writes


def _encode(value: Any, arrays: dict[str, np.ndarray], name: str) -> Any:
    """A value as JSON, with any arrays in it moved to `arrays`; or else TypeError."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is float:
        return {"float": repr(value)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in PLAIN_KINDS:
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if kind is dict:
        return {"dict": _encode(list(value.items()), arrays, name)["list"]}
    if kind in (list, tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        items = [_encode(item, arrays, f"{name}.{i}") for i, item in enumerate(value)]
        return {kind.__name__ if kind in (list, tuple) else "objects": items}
    if kind is datetime.date:
        return {"date": value.isoformat()}
    if kind is datetime.datetime or (
        kind.__name__ == "Timestamp" and isinstance(value, datetime.datetime)
    ):
        return {kind.__name__.lower(): [value.isoformat(), getattr(value.tzinfo, "key", None)]}
    if kind is NotSaved:
        return {"not saved": value.description}
    raise TypeError(kind.__name__)


def _decode(value: Any, archive: dict[str, np.ndarray]) -> Any:
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag in ("list", "tuple", "objects", "dict"):
        items = [_decode(item, archive) for item in content]
        makers = {"list": list, "tuple": tuple, "dict": dict}
        return np.fromiter(items, object, len(items)) if tag == "objects" else makers[tag](items)
    if tag in ("datetime", "timestamp"):
        text, zone = content
        parse = (
            datetime.datetime.fromisoformat
            if tag == "datetime"
            else importlib.import_module("pandas").Timestamp
        )
        return parse(text).astimezone(zoneinfo.ZoneInfo(zone)) if zone else parse(text)
    if tag in ("array", "scalar"):
        return archive[content] if tag == "array" else archive[content][()]
    return {"float": float, "date": datetime.date.fromisoformat, "not saved": NotSaved}[tag](
        content
    )


def _state_of(model: Any) -> dict[str, Any]:
    state = {
        name: value for name, value in vars(model).items() if name.endswith("_") and name[0] != "_"
    }
    if getattr(model, "_progression", None) is not None:
        state["optimizer"] = model._progression._asdict()
    if getattr(model, "_moments_seen", None) is not None:
        mass, columns = model._moments_seen
        state["columns"] = {"mass": float(mass), **columns._asdict()}
    return state


def save(model: Any, path: str | os.PathLike[str]) -> None:
    if ESTIMATORS.get(type(model).__name__) is not type(model):
        raise TypeError(f"save cannot restore the subclass {type(model).__name__}; use pickle")
    arrays: dict[str, np.ndarray] = {}
    header: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": type(model).__name__,
    }
    header["parameters"], header["state"] = {}, {}
    for name, value in model.get_params(deep=False).items():
        try:
            header["parameters"][name] = _encode(value, arrays, name)
        except TypeError:
            header["parameters"][name] = {"not saved": f"a {type(value).__name__}"}
    for name, value in _state_of(model).items():
        try:
            header["state"][name] = _encode(value, arrays, name)
        except TypeError as error:
            raise ValueError(
                f"{name} holds a {error}, which cannot be saved. Labels must be strings, numbers, "
                "booleans or dates; otherwise use pickle."
            ) from None
    arrays["header"] = np.array(json.dumps(header).encode())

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


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that its `save` method wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    SoftmaxRegression, SoftmaxRegressionCV or SoftmaxSGD

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or is from a newer format.

    Examples
    --------
    >>> sx.SoftmaxRegression(C=10).fit([[0], [1]], ["no", "yes"]).save("model.npz")
    >>> sx.load("model.npz")
    SoftmaxRegression(C=10)
    """
    with open(path, "rb") as file:
        try:
            return _build(_read_archive(file))
        except ValueError as error:
            cause = str(error)
        except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"it is damaged or incomplete ({error!r})"
    raise ValueError(f"Cannot load {os.fspath(path)}: {cause}")


def _read_archive(file: BinaryIO) -> dict[str, np.ndarray]:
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


def _build(archive: dict[str, np.ndarray]) -> Any:
    header = json.loads(archive["header"].item()) if "header" in archive else {}
    if header.get("format") != FORMAT:
        raise ValueError("it is an archive, but not a model saved by softmax_ext")
    if header["version"] > VERSION:
        raise ValueError(
            f"it has format version {header['version']}, newer than the {VERSION} that this "
            "release reads; upgrade softmax_ext"
        )
    parameters, state = (
        {name: _decode(value, archive) for name, value in header[part].items()}
        for part in ("parameters", "state")
    )
    model = ESTIMATORS[header["estimator"]](**parameters)
    if not isinstance(model, SoftmaxSGD):
        state.setdefault("gap_", math.inf)  # nothing is proven about a fit saved without one
    if "optimizer" in state:
        model._progression = Progression(**state.pop("optimizer"))
    if "columns" in state:
        columns = state.pop("columns")
        model._moments_seen = columns.pop("mass"), Columns(**columns)
        if any(field.shape != state["coef_"].shape[1:] for field in columns.values()):
            raise ValueError("it is damaged: its column statistics do not match coef_")
    model.__dict__.update(
        {name: value for name, value in state.items() if name.endswith("_") and name[0] != "_"}
    )
    model._layer()
    return model
