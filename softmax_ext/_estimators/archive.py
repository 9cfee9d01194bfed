"""Models as NumPy archives with no pickle inside. docs/file-format.md describes the layout."""

import datetime
import importlib
import json
import math
import os
import zoneinfo
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._arrays.frames import dict_if_named
from .npz import read_arrays, write_arrays

FORMAT, VERSION = "softmax_ext", 2
NPY_KINDS = "biufSUMm"  # the dtypes that a .npy file holds without pickle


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
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in NPY_KINDS:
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


def _as_builtin(parameter: Any) -> object:
    """A series, a range or any mapping as the dict or list that means the same to `fit`."""
    parameter = dict_if_named(parameter)
    if isinstance(parameter, Mapping):
        return {_unwrapped(key): _unwrapped(item) for key, item in parameter.items()}
    is_series = hasattr(parameter, "__array__") and not isinstance(parameter, np.ndarray)
    if isinstance(parameter, list | range) or (is_series and np.ndim(parameter) == 1):
        return list(map(_unwrapped, parameter))
    return parameter


def _unwrapped(item: object) -> object:
    """As a NumPy scalar, each of a thousand items would take an entry of the archive."""
    return item.item() if isinstance(item, np.integer | np.floating | np.str_) else item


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
            parameters[name] = _encode(_as_builtin(value), arrays, name)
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
    write_arrays(arrays, path)


def read(file: BinaryIO) -> Contents:
    arrays = read_arrays(file)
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
