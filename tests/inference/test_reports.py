"""Pipelines, frames and tables."""

import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from analyses import study, summarise
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import softmax_ext as sx

DATA = study(3)
FRAME = pd.DataFrame(
    {
        "home": np.array(["city", "farm", "town"])[(DATA.X[:, 2:4] @ [1, 2]).astype(int)],
        "age": DATA.X[:, 0],
        "home_size": DATA.X[:, 1],
    }
)
ENCODED = DATA.X[:, [2, 3, 0, 1]]


def encoder(**options):
    dummies = OneHotEncoder(drop="first"), ["home"]
    return make_column_transformer(dummies, remainder="passthrough", **options)


@pytest.mark.parametrize("prefixes", [True, False])
def test_a_pipeline_keeps_its_names_and_takes_its_own_input(prefixes):
    steps = encoder(verbose_feature_names_out=prefixes, sparse_threshold=1)
    model = make_pipeline(steps, sx.SoftmaxRegression(np.inf)).fit(FRAME, DATA.y)
    ours, expected = sx.summary(model, FRAME, DATA.y), summarise(ENCODED, DATA.y)
    assert ours.terms == ["intercept", *model[:-1].get_feature_names_out()]
    model.fit(FRAME[FRAME.home != "city"], DATA.y[FRAME.home != "city"])  # which changes nothing
    ours = pickle.loads(pickle.dumps(ours))
    assert_allclose(ours.predict(FRAME), expected.predict(ENCODED), rtol=1e-5)
    assert_allclose(ours.test("home").statistic, expected.test([1, 2]).statistic, rtol=1e-5)
    assert ours.test("home_size").df == 2
    assert_allclose(
        ours.marginal_effects(FRAME, categories=["home"]).std_err,
        expected.marginal_effects(ENCODED, categories=[[0, 1]]).std_err,
        rtol=1e-5,
    )


def test_pipelines_that_are_nested_bare_or_without_names():
    X, last = FRAME[["age"]], sx.SoftmaxRegression(np.inf)
    for model, name in [
        (make_pipeline(last), "age"),
        (
            Pipeline([("none", "passthrough"), ("rest", make_pipeline(StandardScaler(), last))]),
            "age",
        ),
        (make_pipeline(FunctionTransformer(np.asarray), last), "x0"),
    ]:
        result = sx.summary(model.fit(X, DATA.y), X, DATA.y)
        assert result.terms == ["intercept", name]
        assert_allclose(result.predict(X)[0], model.predict_proba(X), atol=1e-3)
    with pytest.raises(TypeError, match="a pipeline that ends in one, not StandardScaler"):
        sx.summary(make_pipeline(StandardScaler()), X, DATA.y)


def test_ratios():
    """Of a 2 x 2 table, whose odds ratio and Woolf's interval are in any textbook."""
    result = summarise([[0], [1]], np.array([[40, 10], [20, 30]]))
    plain, ratios = result.to_frame(0.1), result.to_frame(0.1, exponentiate=True)
    error = (1 / 40 + 1 / 10 + 1 / 20 + 1 / 30) ** 0.5
    assert list(ratios) == ["ratio", "std_err", "z", "p_value", "lower", "upper"]
    expected = 6 * np.r_[1, error, np.exp(np.array([-1, 1]) * 1.6448536 * error)]
    assert_allclose(ratios.iloc[1, [0, 1, 4, 5]], expected, rtol=1e-6)
    assert_array_equal(ratios[["z", "p_value"]], plain[["z", "p_value"]])


def test_the_printed_decimals_line_up_and_keep_two_digits_of_each_error():
    X = DATA.X * [1e-9, 1e3, 1, 1e12, 1]
    result = summarise(X, DATA.y, sample_weight=np.full(600, 1e4 / 3), errors="model")
    for table in result, result.marginal_effects(X):
        rows = [line for line in str(table).splitlines() if re.match(r"  \w", line)]
        assert len({tuple(dot.start() for dot in re.finditer(r"\.", row)) for row in rows}) == 1
        assert_allclose([float(row.split()[2]) for row in rows], table.std_err.ravel(), rtol=0.05)
        assert all(re.fullmatch(r"<0\.001|[01]\.\d{3}", row.split()[4]) for row in rows)
    assert "Rows: 2,000,000 " in str(result)


def test_names_stay_text_in_html():
    names = ["<script>alert(1)</script>", "a & b", "$x$ {y}"]
    X, y = pd.DataFrame(DATA.X[:, 2:], columns=names), np.array(["<b>", "</td>", '"'])[DATA.y]
    result = summarise(X, y)
    for table, caption in [
        (result, '<b> against "'),
        (result.marginal_effects(X, categories=[names[:2]]), "Probability of </td>"),
    ]:
        tree = ElementTree.fromstring(table._repr_html_())
        assert {each.tag for each in tree.iter()} == {"div", "p", "table", "tr", "th", "td"}
        assert {*names, caption} <= {each.text for each in tree.iter()}
