"""The stubs match the compiled modules, and each included source says what it needs."""

import ast
import dataclasses
import enum
import importlib
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from softmax_ext import _compiled
from softmax_ext._arrays.rows import Rows
from softmax_ext._compiled import descriptors

STUBS = Path(_compiled.__file__).parent
SOURCES = Path(__file__).parents[2] / "src"
KERNEL_MODULES = ["functions", "linear", "algebra", "lasso", "vectors"]


def stub(name):
    return ast.parse((STUBS / f"{name}.pyi").read_text("utf-8")).body


def of_kind(nodes, kind):
    return {node.name: node for node in nodes if isinstance(node, kind)}


def parameters(function):
    """Each one's name, its kind, and whether it has a default."""
    given = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default is not p.empty) for p in given if p.name != "self"]


def stubbed_functions(nodes):
    namespace = {}
    for node in of_kind(nodes, ast.FunctionDef).values():
        node.decorator_list = []  # of overloads, the last is the general one
        exec(f"from __future__ import annotations\n{ast.unparse(node)}", {}, namespace)
    return {name: parameters(f) for name, f in namespace.items() if inspect.isfunction(f)}


def compiled_functions(module):
    found = inspect.getmembers(module, inspect.isbuiltin)
    return {name: parameters(f) for name, f in found if not name.startswith("_")}


@pytest.mark.parametrize("name", KERNEL_MODULES)
def test_the_protocols_match_the_kernels(name):
    protocol = of_kind(stub("kernels"), ast.ClassDef)[name.title()]
    module = getattr(_compiled, name)[_compiled.FLOAT64]
    assert stubbed_functions(protocol.body) == compiled_functions(module)


@pytest.mark.parametrize("name", ["checks", "descriptors", "threads"])
def test_the_stubs_match_the_modules(name):
    module = importlib.import_module(f"softmax_ext._compiled.{name}")
    assert stubbed_functions(stub(name)) == compiled_functions(module)
    assert all(hasattr(module, n.target.id) for n in stub(name) if isinstance(n, ast.AnnAssign))
    for class_name, node in of_kind(stub(name), ast.ClassDef).items():
        compiled = getattr(module, class_name)
        assert all(hasattr(compiled, method) for method in of_kind(node.body, ast.FunctionDef))
        if issubclass(compiled, enum.Enum):
            assert [member.targets[0].id for member in node.body] == list(compiled.__members__)
        elif dataclasses.is_dataclass(compiled):
            fields = [field for field in node.body if isinstance(field, ast.AnnAssign)]
            assert [(field.target.id, field.value is None) for field in fields] == [
                (field.name, field.default is dataclasses.MISSING)
                for field in dataclasses.fields(compiled)
            ]


def test_descriptors_are_copied_and_pickled_whole():
    replaced = descriptors.Replaced(np.array([1]), np.ones((3, 1)))
    rows = Rows(np.eye(3), 3, by_column=Rows(np.eye(2), 2), replaced=replaced)
    copy = pickle.loads(pickle.dumps(rows._replace(chosen=np.array([2, 0]))))
    assert (rows.n_rows, copy.n_rows, copy.by_column.n_rows) == (3, 2, 2)
    assert copy.take(slice(None)).tolist() == [[0, 1, 1], [1, 1, 0]]
    with pytest.raises(TypeError, match="chosen_rows"):
        rows._replace(chosen_rows=None)


def includes(path):
    return re.findall(r'^include "(.*)\.pxi"', path.read_text("utf-8"), re.MULTILINE)


def code_of(name):
    return re.sub(r'(?s)""".*?"""|#[^\n]*', "", (SOURCES / f"{name}.pxi").read_text("utf-8"))


def defined_in(name):
    """Its routines, structs, enums and constants."""
    routines = r"^c?def [^=\n]*?(\w+)\((?!Py_ssize_t, )"
    others = r"^cdef (?:struct|enum|class|double) (\w+)(?::| =)|^    ([A-Z][A-Z_\d]*)(?: =| *$)"
    found = re.findall(f"{routines}|{others}", code_of(name), re.MULTILINE)
    return {"".join(groups) for groups in found}


def needs_of(name, included):
    used = set(re.findall(r"(?<![.\w])([A-Z]\w*|\w+(?=\())", code_of(name))) - defined_in(name)
    return [other for other in included if used & defined_in(other)]


@pytest.mark.parametrize("module", KERNEL_MODULES)
def test_each_source_needs_only_what_it_names_and_what_is_included_before_it(module):
    included = includes(SOURCES / module / f"{module}.pyx")
    for name in includes(SOURCES / "common.pxi"):
        assert not needs_of(name, included)
    for position, name in enumerate(included[1:], 1):
        header = (SOURCES / f"{name}.pxi").read_text("utf-8").partition("\n\n")[0]
        stated = set(re.findall(r"\w+", header.partition("# Needs:")[2])) - {"common"}
        needed = needs_of(name, included)
        assert stated == {Path(other).name for other in needed}, name
        assert set(needed) <= set(included[:position]), name
