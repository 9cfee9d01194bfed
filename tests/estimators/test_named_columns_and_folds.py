"""Class names and folds, in the forms that other libraries give them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import softmax_ext as sx

rng = np.random.default_rng(0)
X, OFFSET, Y = rng.normal(size=(60, 3)), rng.normal(size=(60, 2)), np.arange(60) % 2


@pytest.mark.parametrize(
    ("dtype", "names"), [(float, ["1", "0"]), (int, ["1.0", "0.0"]), (bool, ["true", "false"])]
)
def test_columns_that_spell_the_classes_are_matched_by_name(dtype, names):
    y = Y.astype(dtype)
    model = sx.SoftmaxRegression().fit(X, y, offset=OFFSET)
    offset = pd.DataFrame(OFFSET[:, ::-1], columns=names)
    table = pd.DataFrame(np.eye(2)[1 - Y], columns=names)
    assert model.loss(X, table, offset=offset) == pytest.approx(model.loss(X, y, offset=OFFSET))


@pytest.mark.parametrize("rows", [X, da.from_array(X, chunks=30)], ids=["array", "dask"])
def test_a_lone_offset_column_is_not_the_first_class(rows):
    y, model = np.array(["no", "yes"])[Y], sx.SoftmaxRegression()
    with pytest.raises(ValueError, match="offset's only column is named for class 'no'"):
        model.fit(rows, y, offset=pd.DataFrame({"no": OFFSET[:, 0]}))
    expected = model.fit(rows, y, offset=OFFSET[:, 0]).coef_
    model.fit(rows, y, offset=pd.DataFrame({"yes": OFFSET[:, 0]}))
    assert_array_equal(model.coef_, expected)


@pytest.mark.parametrize("kind", [np.array, list, pd.Series])
def test_fold_numbers_are_sent_to_predefined_split(kind):
    with pytest.raises(ValueError, match="PredefinedSplit"):
        sx.SoftmaxRegressionCV(cv=kind(np.arange(60) % 5)).fit(X, Y)


def test_splits_may_be_an_array_or_a_generator():
    splits = np.arange(60).reshape(2, 30)[[[0, 1], [1, 0]]]
    first, second = (
        sx.SoftmaxRegressionCV([1], cv=cv).fit(X, Y).scores_ for cv in (splits, map(tuple, splits))
    )
    assert_array_equal(first, second)


def test_a_count_of_folds_refuses_missing_groups():
    with pytest.raises(ValueError, match="groups contains NaN or a missing label"):
        sx.SoftmaxRegressionCV(cv=3).fit(X, Y, groups=[None, "a", "b", "c"] * 15)


def test_a_split_beyond_the_rows_is_refused():
    with pytest.raises(ValueError, match="cv has a split that is not of X's 4 rows: index 4"):
        sx.SoftmaxRegressionCV([1], cv=[([0, 1], [2, 4])]).fit(np.eye(4), [0, 1, 0, 1])
