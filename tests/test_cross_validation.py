import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import blobs, word_counts
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold

import softmax_ext as sx


@pytest.mark.parametrize("data", [blobs(200, 8, 2, spread=0.4), word_counts(200, 100, 3)])
@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "f1_macro"])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_match_scikit_learn_fold_by_fold(data, scoring, weighted):
    (X, y), Cs = data, [10, 0.01, 0.3]
    weights = np.random.default_rng(0).random(200) if weighted else np.ones(200)
    model = sx.SoftmaxRegressionCV(Cs, cv=3, scoring=scoring, tol=1e-12).fit(
        X, y, weights if weighted else None
    )

    def fit(C, rows):
        return LogisticRegression(C=C, solver="newton-cg", tol=1e-9).fit(
            X[rows], y[rows], weights[rows]
        )

    expected = [
        [
            get_scorer(scoring)(fit(C, train), X[test], y[test], sample_weight=weights[test])
            for C in Cs
        ]
        for train, test in StratifiedKFold(3).split(X, y)
    ]
    assert_allclose(model.scores_, expected, atol=1e-5)
    assert Cs[np.argmax(np.mean(expected, axis=0))] == model.C_
    assert_allclose(model.coef_path_, [fit(C, slice(None)).coef_ for C in Cs], atol=1e-4)
    assert_allclose(model.coef_, model.coef_path_[Cs.index(model.C_)])


def test_default_grid_and_ties():
    model = sx.SoftmaxRegressionCV(scoring="accuracy").fit(*blobs(spread=9))
    assert_allclose(model.Cs_, np.logspace(-4, 4, 10))
    assert model.scores_.shape == (5, 10) and (model.scores_ == 1).all()
    assert model.Cs_[0] == model.C_ and type(model.C_) is float


def test_l1_path_gains_features_as_C_grows():
    X, y = blobs(200, 30, spread=0.3)
    model = sx.SoftmaxRegressionCV(
        [1e-3, 0.1, 10], l1_ratio=1, cv=ShuffleSplit(2, random_state=0)
    ).fit(X, y)
    counts = np.count_nonzero(model.coef_path_, axis=(1, 2))
    assert 0 == counts[0] < counts[1] < counts[2]
    assert_allclose(
        model.coef_path_[1], sx.SoftmaxRegression(0.1, l1_ratio=1).fit(X, y).coef_, atol=1e-3
    )


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_groups_stay_together_and_scorers_see_the_frame(cv):
    X, y = blobs(90)
    frame, seen = pd.DataFrame(X, columns=list("abcde")).assign(group=np.arange(90) // 10), []

    def scorer(model, X_test, y_test):
        seen.extend(X_test["group"].value_counts())
        return model.score(X_test, y_test)

    sx.SoftmaxRegressionCV([1], cv=cv, scoring=scorer).fit(
        frame, np.array(list("xyz"))[y], groups=frame["group"]
    )
    assert seen == [10] * 9


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_class_missing_from_a_fold(n_classes):
    X, y = blobs(100, 4, n_classes - 1)
    y[:3] = n_classes - 1
    model = sx.SoftmaxRegressionCV(3, cv=KFold(4)).fit(X, y)
    assert np.isfinite(model.scores_).all() and len(model.classes_) == n_classes


@pytest.mark.parametrize(
    "options", [{"Cs": 0}, {"Cs": []}, {"Cs": [1, -1]}, {"cv": 1}, {"cv": []}, {"scoring": "x"}]
)
def test_bad_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sx.SoftmaxRegressionCV(**options).fit(*blobs())
