import datetime
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import blobs, word_counts
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_score,
)
from sklearn_names import logistic_regression

import softmax_ext as sx
from softmax_ext._solver.ladder import Climb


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
        return logistic_regression(C=C, solver="newton-cg", tol=1e-9).fit(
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


def test_folds_that_share_a_preconditioner_score_as_separate_fits(monkeypatch):
    (X, y), resume, resumed = load_digits(return_X_y=True), Climb.resume, []
    monkeypatch.setattr(Climb, "resume", lambda *args: resumed.append(resume(*args)))
    model = sx.SoftmaxRegressionCV([0.1], cv=5, tol=1e-10).fit(X, y)
    assert resumed
    alone = sx.SoftmaxRegression(0.1, tol=1e-10)
    expected = cross_val_score(alone, X, y, cv=5, scoring="neg_log_loss")
    assert_allclose(model.scores_[:, 0], expected, rtol=1e-4)


def test_a_count_of_Cs_and_ties():
    model = sx.SoftmaxRegressionCV(10, cv=5, scoring="accuracy").fit(*blobs(spread=9))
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


def scores(scoring, X, y, weights=None, cv=None):
    cv = KFold(3, shuffle=True, random_state=0) if cv is None else cv
    search = sx.SoftmaxRegressionCV([0.1], cv=cv, scoring=scoring, tol=1e-12)
    return search.fit(X, y, weights).scores_[:, 0]


def present_classes_precision(y, p):
    return np.mean([metrics.average_precision_score(y == k, p[:, k]) for k in np.unique(y)])


@pytest.mark.parametrize(
    ("scoring", "formula"),
    [
        ("neg_brier_score", lambda y, p: -((p - np.eye(4)[y]) ** 2).sum(axis=1).mean()),
        ("top_k_accuracy", lambda y, p: (p.argsort()[:, -2:] == y[:, None]).any(axis=1).mean()),
        (
            make_scorer(metrics.log_loss, response_method="predict_proba"),
            lambda y, p: -np.log(p[np.arange(len(y)), y]).mean(),
        ),
        (
            make_scorer(metrics.average_precision_score, response_method="predict_proba"),
            present_classes_precision,
        ),
        ("f1_macro", lambda y, p: metrics.f1_score(y, p.argmax(axis=1), average="macro")),
    ],
)
def test_scorers_on_test_rows_that_lack_a_class(scoring, formula):
    X, y = blobs(120, 4, 3, spread=0.5)
    y[y == 1], y[:2] = 3, 1
    if (
        scoring == "neg_brier_score"
        and "labels" not in signature(metrics.brier_score_loss).parameters
    ):
        pytest.skip("this scikit-learn has the Brier score for two classes only")
    train, test = np.arange(80), np.arange(80, 120)
    p = sx.SoftmaxRegression(0.1, tol=1e-12).fit(X[train], y[train]).predict_proba(X[test])
    assert_allclose(scores(scoring, X, y, cv=[(train, test)]), formula(y[test], p), rtol=1e-5)


@pytest.mark.parametrize(
    "scoring",
    [
        "f1",
        "recall",
        "jaccard",
        "roc_auc",
        "average_precision",
        "neg_brier_score",
        make_scorer(metrics.fbeta_score, beta=2),
        make_scorer(metrics.f1_score, average="macro"),
    ],
    ids=str,
)
def test_the_second_of_two_classes_is_the_positive_one(scoring):
    X, y = blobs(90, 4, 2, spread=0.5)
    kinds = [["no", "yes"], np.array(["no", "yes"], "T"), [2, 4], np.array([False, True], object)]
    if isinstance(scoring, str):
        kinds += [[b"no", b"yes"], [datetime.date(2020, 1, day) for day in (1, 2)]]
    tables = [sx.one_hot(y), pd.DataFrame({"yes": y == 1, "no": y == 0})]
    for held in [np.array(classes)[y] for classes in kinds] + tables:
        assert_allclose(scores(scoring, X, held), scores(scoring, X, y), rtol=1e-5)


def test_a_positive_label_that_is_given_stays():
    X, y = blobs(90, 4, 2, spread=0.5)
    scorer = make_scorer(metrics.recall_score, pos_label="no")
    assert_allclose(scores(scorer, X, np.array(["no", "yes"])[y]), scores("recall", X, 1 - y))
    assert_allclose(scores("recall", X, y + 1), scores("recall", X, 1 - y))


@pytest.mark.parametrize("scoring", ["f1_macro", "balanced_accuracy", "roc_auc_ovr"])
def test_a_table_of_counts_scores_as_its_repeated_rows(scoring):
    X, y = blobs(60, 4, 3, spread=0.5)
    counts = np.random.default_rng(0).poisson(0.5 + sx.one_hot(y))
    rows, labels = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 3)
    assert_allclose(
        scores(scoring, X, counts, cv=[(np.arange(60) < 40, np.arange(60) >= 40)]),
        scores(scoring, X[rows], labels, cv=[(rows < 40, rows >= 40)]),
        rtol=1e-5,
    )
    with pytest.raises(ValueError, match="cannot score a table"):
        scores("roc_auc_ovo", X, counts)


def test_a_function_gets_the_weights_if_it_takes_them():
    X, y = blobs(90, 4, 3, spread=0.5)
    weights = np.arange(90) % 3
    for weighted in (
        lambda model, X, y, sample_weight: model.score(X, y, sample_weight),
        lambda model, X, y, **options: model.score(X, y, **options),
    ):
        assert_allclose(scores(weighted, X, y, weights), scores("accuracy", X, y, weights))
    for unweighted in (
        lambda model, X, y: model.score(X, y),
        make_scorer(lambda labels, predicted: np.mean(labels == predicted)),
    ):
        assert_allclose(
            scores(unweighted, X, y, weights > 0), scores("accuracy", X, y, weights > 0)
        )
    for unweighted in (lambda model, X, y: model.score(X, y), "roc_auc_ovo", "rand_score"):
        with pytest.warns(UserWarning, match="takes no sample_weight"):
            assert np.isfinite(scores(unweighted, X, y, weights)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"Cs": "all"},
        {"cv": "all"},
        {"Cs": 0},
        {"Cs": []},
        {"Cs": [1, -1]},
        {"cv": 1},
        {"cv": []},
        {"scoring": "x"},
    ],
)
def test_bad_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sx.SoftmaxRegressionCV(**options).fit(*blobs())
