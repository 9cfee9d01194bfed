"""The examples, the docstrings and the code in the docs all run."""

import doctest
import re
import runpy
import sys
from pathlib import Path

import datasets
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import blobs
from sklearn.datasets import load_iris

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


def code_of(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    return "\n".join(blocks)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/functions.md",
        "docs/textbook.md",
        "docs/estimators.md",
        "docs/modelling.md",
        "docs/inference.md",
        "docs/large-data.md",
    ],
)
def test_code_in_the_docs(page, python, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page), "utf-8")
    python(tmp_path / "page.py")


@pytest.mark.parametrize("labels", ["y", "y == 1"], ids=["three classes", "two classes"])
def test_the_deploying_page_gets_the_same_probabilities(labels, torch, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("skl2onnx", exc_type=ImportError)
    monkeypatch.chdir(tmp_path)
    exec(code_of("docs/deploying.md").replace("fit(X, y)", f"fit(X, {labels})"), variables := {})
    expected = variables["pipeline"].predict_proba(variables["X"])
    assert expected.shape[1] == (3 if labels == "y" else 2)
    assert_allclose(variables["probabilities"], expected, atol=1e-5)
    assert_allclose(variables["logits"].softmax(dim=1), expected, atol=1e-5)


def test_quickstart(python):
    accuracies = re.findall(r"test accuracy ([\d.]+)%", python(EXAMPLES / "quickstart.py"))
    assert len(accuracies) == 2 and min(map(float, accuracies)) > 92


def test_toy(python):
    output = python(EXAMPLES / "toy.py")
    assert "step    0  loss 1.098612" in output and "step 2000  loss 0.158821" in output
    assert re.findall(r"class (\d)", output) == ["1", "0", "2"]


ANIMALS = np.column_stack(blobs(21, 16, 7, spread=2)).round(3).astype(str).tolist()


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs an example in this process, and returns its variables and what it printed."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            return runpy.run_path(str(EXAMPLES / name)), capsys.readouterr().out
        finally:
            plt.close("all")

    return run


def as_csv(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        *(as_csv(ANIMALS, separator) for separator in (",", ", ", ";", "\t", "   ", "|")),
        "\ufeff# Animals, and their types,,\n\n" + as_csv(ANIMALS, end=",\r\n") + ",,,\n",
        as_csv([[f'"{cell}"' for cell in row] for row in ANIMALS]),
        as_csv([list("abcdefghijklmnopq"), *ANIMALS]),
        as_csv([range(17), *ANIMALS]),
        as_csv([range(1, 18), *ANIMALS], ";"),
        as_csv([[*range(1990, 2070, 5), "type"], *ANIMALS]),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_zoo(example, tmp_path, text):
    (tmp_path / "zoo.csv").write_bytes(text.encode())
    variables, output = example("zoo.py", "zoo.csv")
    assert variables["table"].tolist() == np.array(ANIMALS, float).tolist()
    assert "Read 21 rows, 16 feature columns and 7 classes" in output
    assert "step    0  loss 1.9459" in output
    assert len(re.findall(r"predicted (\d)  label \1$", output, re.MULTILINE)) == 21


def test_zoo_can_be_told_about_the_header(example, tmp_path):
    (tmp_path / "zoo.csv").write_text(as_csv([range(17), *ANIMALS]))
    assert "Took line 1 as a header" in example("zoo.py", "zoo.csv")[1]
    assert "Read 22 rows" in example("zoo.py", "zoo.csv", "--no-header")[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#DIV/0!,1,0\n1,0,1\n0,1,0\n", "line 1 holds '#DIV/0!'"),
        (b"1,0,1\n\n#N/A,1,0\n0,1,0\n", "line 3 holds '#N/A'"),
        (b"1,0,1\n1,,0\n0,1,0\n", "line 2 holds ''"),
        (b"1,0,1\n1,0\n0,1,0\n", "line 2 has 2 cells"),
        (b",a,b\n0,5,1\n1,3,0\n", "row numbers"),
        (b"5,1\n3,1\n", "only one class"),
        (b"1\n0\n", "no commas"),
        (b"", "fewer than two rows"),
        ("1,0\n0,1\n".encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_zoo_ends_in_one_line_on_a_file_that_it_cannot_use(example, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "zoo.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=f"^Cannot use zoo.csv: .*{cause}.*$"):
        example("zoo.py", "zoo.csv")


def test_from_sigmoid_to_softmax(python):
    losses = re.findall(r"\d\.\d{10}", python(EXAMPLES / "from_sigmoid_to_softmax.py"))
    assert len(losses) == 3 and len(set(losses)) == 1


def test_two_layer_network(python):
    with_numpy, with_ours = map(
        float, re.findall(r"loss ([\d.]+)", python(EXAMPLES / "two_layer_network.py"))
    )
    assert with_ours == pytest.approx(with_numpy, abs=2e-3) and with_ours < 0.2


def test_survey_analysis(example, tmp_path):
    _, output = example("survey_analysis.py")
    assert "Clusters: 99" in output and "education_degree: χ²(4) = 16.01" in output
    assert r"education\_degree & 0.72 &" in (tmp_path / "survey_analysis/ratios.tex").read_text()
    assert (tmp_path / "survey_analysis/figure.png").stat().st_size > 10_000


def awkward_table():
    """With gaps, text, flags, names, a class of one row, and a class that is never predicted."""
    X, y = blobs(200, 3, spread=2)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(X, columns=["a", "$b^$", "$c_$"])
    table["place"] = np.where(X[:, 2] > 0, "north", "south")
    table = table.mask(rng.random(table.shape) < 0.03)
    species = np.array(["_a", "$c_$", "d"])[y]
    species[:10], species[10] = "b", "once"
    names = [f"row {i}" for i in range(200)]
    return table.assign(flag=X[:, 0] > 0, name=names, empty=np.nan, species=species)


TABLES = {
    "penguins": lambda: pd.read_csv(datasets.data_file("penguins.csv")),
    "iris": lambda: load_iris(as_frame=True).frame.rename(columns={"target": "species"}),
    "awkward": awkward_table,
    "two classes": lambda: awkward_table().assign(species=lambda table: table.a > 0.5),
    "text only": lambda: awkward_table()[["place", "species"]],
}


@pytest.mark.parametrize("name", TABLES)
def test_whole_job(example, tmp_path, name):
    TABLES[name]().to_csv(tmp_path / "table.csv", index=False, sep=";" if name == "iris" else ",")
    variables, output = example("whole_job.py", "table.csv")
    from_pipeline, from_model = re.findall(r"From the \w+: +(.*)", output)
    assert from_pipeline == from_model
    assert (tmp_path / "whole_job/report.png").stat().st_size > 10_000
    if name == "text only":
        return
    assert "p-value" in output
    *classes, regions = variables["axes"][1, 1].collections
    for k, dots in enumerate(classes):
        assert regions.to_rgba(k) == tuple(dots.get_facecolor()[0])


def test_whole_job_names_a_target_that_it_cannot_use(example, tmp_path):
    awkward_table().to_csv(tmp_path / "table.csv", index=False)
    for target, cause in [("kind", "not one of the columns"), ("a", "needs two classes")]:
        with pytest.raises(SystemExit, match=cause):
            example("whole_job.py", "table.csv", "--target", target)
