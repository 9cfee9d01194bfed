"""The examples, the docstrings and the code in the docs all run."""

import doctest
import re
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from oracles import blobs

import softmax_ext as sx

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", sx.__all__)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(
        getattr(sx, name).__doc__, {"np": np, "sx": sx}, name, None, 0
    )
    result = doctest.DocTestRunner().run(test)
    assert result.attempted and not result.failed


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/functions.md",
        "docs/estimators.md",
        "docs/modelling.md",
        "docs/large-data.md",
    ],
)
def test_code_in_the_docs(page, python, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks), "utf-8")
    python(tmp_path / "page.py")


def test_quickstart(python):
    accuracies = re.findall(r"test accuracy ([\d.]+)%", python(EXAMPLES / "quickstart.py"))
    assert len(accuracies) == 2 and min(map(float, accuracies)) > 92


def test_toy(python):
    output = python(EXAMPLES / "toy.py")
    assert "step    0  loss 1.098612" in output and "step 2000  loss 0.158821" in output
    assert re.findall(r"class (\d)", output) == ["1", "0", "2"]


def test_zoo(python, tmp_path):
    np.savetxt(tmp_path / "zoo.csv", np.column_stack(blobs(21, 16, 7, spread=2)), delimiter=",")
    output = python(EXAMPLES / "zoo.py", "zoo.csv")
    assert "step    0  loss 1.9459" in output
    assert len(re.findall(r"predicted (\d)  label \1$", output, re.MULTILINE)) == 21
    assert "cannot read" in python(EXAMPLES / "zoo.py", "missing.csv", check=False)


def test_from_sigmoid_to_softmax(python):
    losses = re.findall(r"\d\.\d{10}", python(EXAMPLES / "from_sigmoid_to_softmax.py"))
    assert len(losses) == 3 and len(set(losses)) == 1


def test_two_layer_network(python):
    with_numpy, with_ours = map(
        float, re.findall(r"loss ([\d.]+)", python(EXAMPLES / "two_layer_network.py"))
    )
    assert with_ours == pytest.approx(with_numpy, abs=2e-3) and with_ours < 0.2


@pytest.mark.parametrize("source", ["made up", "penguins"])
def test_whole_job(python, tmp_path, source):
    path = (
        datasets.data_file("penguins.csv").resolve()
        if source == "penguins"
        else tmp_path / "table.csv"
    )
    if source == "made up":
        X, y = blobs(200, 3)
        table = pd.DataFrame(X, columns=["a", "b", "$c_$"]).assign(
            place=np.where(X[:, 2] > 0, "north", "south")
        )
        table.mask(np.random.default_rng(0).random(table.shape) < 0.03).assign(species=y).to_csv(
            path, index=False
        )
    output = python(EXAMPLES / "whole_job.py", path)
    from_pipeline, from_model = re.findall(r"From the \w+: +(.*)", output)
    assert from_pipeline == from_model and "p-value" in output
    assert (tmp_path / "whole_job/report.png").stat().st_size > 10_000
