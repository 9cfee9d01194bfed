import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

import softmax_ext
from softmax_ext import reference

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=[softmax_ext, reference], ids=["compiled", "reference"])
def impl(request):
    """The compiled functions, and their NumPy twins."""
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="compares with PyTorch: `pip install torch`")


@pytest.fixture
def python(tmp_path):
    """Runs code, or a script with arguments, in a new interpreter, and returns what it prints."""

    def run(*command, check=True, **environment):
        if isinstance(command[0], str):
            command = "-c", textwrap.dedent(command[0])
        environment["PYTHONPATH"] = os.pathsep.join(
            [str(Path(softmax_ext.__file__).parents[1]), str(Path(__file__).parent)]
        )
        result = subprocess.run(
            [sys.executable, *map(str, command)],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not (check and result.returncode), result.stderr
        return result.stdout if check else result.stderr

    return run
