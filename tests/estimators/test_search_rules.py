"""select="1se", and a list of l1_ratio."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, word_counts
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import ShuffleSplit

import softmax_ext as sx

CS = np.logspace(-3, 2, 16)


def by_the_rule(model):
    """The smallest C within one standard error of the best, from the published scores."""
    tried = ~np.isnan(model.scores_).all(axis=0)
    scores = model.scores_[:, tried]
    means = np.nanmean(scores, axis=0)
    floor = means.max() - scipy.stats.sem(scores[:, means.argmax()], nan_policy="omit")
    return model.Cs_[tried][means >= floor].min()


def few_useful_columns():
    X, y = blobs(150, 2, spread=1.5)
    return np.c_[X, np.random.default_rng(1).normal(size=(150, 30))], y


@pytest.mark.parametrize("Cs", ["auto", CS, CS[::-1]])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_one_standard_error_gives_the_fit_at_a_smaller_C(Cs, l1_ratio):
    X, y = blobs(150, 8, spread=0.7)
    options = {"l1_ratio": l1_ratio, "tol": 1e-9}
    model = sx.SoftmaxRegressionCV(Cs, select="1se", **options).fit(X, y)
    assert model.C_ == by_the_rule(model) < model.Cs_[model.scores_.mean(axis=0).argmax()]
    assert_allclose(model.coef_, sx.SoftmaxRegression(model.C_, **options).fit(X, y).coef_, 0, 1e-3)
    assert model.gap_ <= 1e-9


@pytest.mark.parametrize(
    ("data", "l1_ratio"),
    [
        (load_wine(return_X_y=True), 0),
        (word_counts(150, 100, 2), 0),
        (blobs(5000, 5, 2, spread=0.3), 0),
        (few_useful_columns(), 1),
    ],
)
def test_the_automatic_grid_finds_a_fine_grids_choice(data, l1_ratio):
    model = sx.SoftmaxRegressionCV(select="1se", l1_ratio=l1_ratio).fit(*data)
    chosen = model.C_
    assert len(model.Cs_) < 20
    fine = model.set_params(Cs=chosen * 10 ** np.arange(-0.52, 3, 0.05)).fit(*data)
    assert 0.8 < chosen / fine.C_ < 1.25


def test_a_fold_without_a_score_is_left_out_of_the_error():
    X, y = blobs(150, 8, spread=0.7)

    def scorer(model, X_test, y_test):
        return np.nan if (X_test == X[0]).any() else -model.loss(X_test, y_test)

    model = sx.SoftmaxRegressionCV(CS, select="1se", scoring=scorer).fit(X, y)
    assert np.isnan(model.scores_).all(axis=1).sum() == 1 and by_the_rule(model) == model.C_


def test_one_score_for_each_C_has_no_standard_error():
    X, y = blobs()
    with pytest.raises(ValueError, match=r'select="1se".*X_val'):
        sx.SoftmaxRegressionCV(select="1se").fit(X, y, X_val=X, y_val=y)
    with pytest.raises(ValueError, match="single split"):
        sx.SoftmaxRegressionCV(select="1se", cv=ShuffleSplit(1, random_state=0)).fit(X, y)


@pytest.mark.parametrize(
    ("options", "validate"),
    [({}, False), ({"select": "1se"}, False), ({"Cs": CS[:11]}, False), ({}, True)],
)
def test_a_list_of_ratios_gives_the_best_of_their_searches(options, validate):
    (X, y), ratios = few_useful_columns(), [0, 1, 0.5]
    held_out = {"X_val": X[100:], "y_val": y[100:]} if validate else {}
    *each, model = (
        sx.SoftmaxRegressionCV(l1_ratio=ratio, **options).fit(X[:100], y[:100], **held_out)
        for ratio in [*ratios, ratios]
    )
    best = max(each, key=lambda search: search.scores_.mean(axis=0).max())
    assert model.l1_ratio_ == best.l1_ratio == 1 and model.l1_ratio is ratios
    for name in ["C_", "Cs_", "scores_", "coef_path_", "coef_", "intercept_", "gap_"]:
        assert_array_equal(getattr(model, name), getattr(best, name))


def test_the_choice_is_the_fit_with_every_control():
    X, y = few_useful_columns()
    offset = np.random.default_rng(2).normal(size=(150, 3))
    options = {"penalty_factor": {5: 0}, "feature_groups": "columns", "standardize": True}
    model = sx.SoftmaxRegressionCV(select="1se", l1_ratio=[0, 1], tol=1e-9, **options)
    model.fit(X, y, offset=offset)
    assert by_the_rule(model) == model.C_ and model.l1_ratio_ == 1
    alone = sx.SoftmaxRegression(model.C_, l1_ratio=1, tol=1e-9, **options)
    assert_allclose(model.coef_, alone.fit(X, y, offset=offset).coef_, atol=1e-3)
    assert model.coef_[:, [0, 1, 5]].all() and not model.coef_.any(axis=0).all()


def test_every_ratio_gets_the_same_folds_and_equals_go_to_the_first():
    seen = []

    def scorer(model, X, y):
        seen.append((model.l1_ratio, X.sum()))
        return 0.0

    cv = ShuffleSplit(1, random_state=np.random.RandomState(0))
    model = sx.SoftmaxRegressionCV([1], cv=cv, scoring=scorer, l1_ratio=np.array([0.5, 1, 0, 1]))
    assert model.fit(*blobs()).l1_ratio_ == 0.5
    assert seen == [(ratio, seen[0][1]) for ratio in (0.5, 1, 0)]


def test_a_callback_sees_the_choice_so_far_and_stops_all_ratios():
    seen = []

    def callback(model):
        seen.append(model.l1_ratio_)
        assert by_the_rule(model) == model.C_
        return len(seen) == 27

    model = sx.SoftmaxRegressionCV(CS, select="1se", l1_ratio=[0, 1, 0.5])
    model.fit(*few_useful_columns(), callback=callback)
    assert len(seen) == 27 and seen[16] == 0 and model.l1_ratio_ == 1
    assert np.isnan(model.scores_[0]).tolist() == [False] * 11 + [True] * 5


@pytest.mark.filterwarnings("error")
def test_only_the_chosen_ratio_warns_of_a_short_grid():
    data, model = few_useful_columns(), sx.SoftmaxRegressionCV([0.2, 0.3, 0.5])
    with pytest.warns(UserWarning, match="smallest of Cs"):
        model.set_params(l1_ratio=[0]).fit(*data)
    assert model.set_params(l1_ratio=[0, 1]).fit(*data).l1_ratio_ == 1


def test_a_fit_that_stops_short_is_named_by_its_ratio():
    with pytest.warns(ConvergenceWarning, match="C=1 and l1_ratio=0.5"):
        sx.SoftmaxRegressionCV([1], l1_ratio=[0.5, 1], max_iter=1).fit(*blobs())


def test_the_choice_survives_saving_and_selects_features(tmp_path):
    model = sx.SoftmaxRegressionCV(CS, select="1se", l1_ratio=(0, 1)).fit(*few_useful_columns())
    model.save(tmp_path / "model")
    loaded = sx.load(tmp_path / "model")
    assert (loaded.select, loaded.l1_ratio, loaded.l1_ratio_) == ("1se", (0, 1), 1)
    kept = SelectFromModel(loaded, prefit=True).get_support()
    assert_array_equal(kept, model.coef_.any(axis=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "min"}, "select must be"),
        ({"l1_ratio": []}, "l1_ratio is empty"),
        ({"l1_ratio": [0, 2]}, r"l1_ratio\[1\] must be between 0 and 1"),
        ({"l1_ratio": [np.nan]}, r"l1_ratio\[0\]"),
        ({"l1_ratio": [[0, 1]]}, r"l1_ratio\[0\]"),
        ({"l1_ratio": "auto"}, "l1_ratio must"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sx.SoftmaxRegressionCV(**options).fit(*blobs())
