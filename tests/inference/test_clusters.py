import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import statsmodels.api as sm
from analyses import draw_labels, study, summarise
from numpy.testing import assert_allclose
from statsmodels.discrete.tests.results.results_glm_logit_constrained import (
    results_noconstraint_robust,
)

from softmax_ext._inference import scores


@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize("by", ["age", "income"])  # more clusters than coefficients, and fewer
def test_matches_statsmodels(n_classes, by):
    data = sm.datasets.anes96.load_pandas()
    X, y, groups = data.exog, data.endog % n_classes, data.exog[by].astype(int)
    peer = (sm.Logit if n_classes == 2 else sm.MNLogit)(y.to_numpy(), sm.add_constant(X.to_numpy()))
    settings = {"groups": groups.to_numpy(), "use_correction": False}
    theirs = peer.fit(disp=False, cov_type="cluster", cov_kwds=settings)
    ours, count = summarise(X, y, groups=groups), groups.nunique()
    assert (ours.errors, ours.n_clusters) == ("clustered", count)
    expected = np.atleast_2d(theirs.bse.T) * np.sqrt(count / (count - 1))
    assert_allclose(ours.std_err, expected, rtol=1e-5)


def test_a_cluster_for_each_row_gives_the_robust_errors_of_stata():
    data, stata = sm.datasets.spector.load_pandas(), results_noconstraint_robust
    ours = summarise(data.exog, data.endog, groups=np.arange(32))
    assert_allclose(np.roll(ours.cov, -1, (0, 1)), stata.cov, rtol=1e-5)
    test = ours.model_test
    assert_allclose([test.statistic, test.df, test.p_value], [stata.chi2, 3, stata.p], rtol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("counts", [False, True])
def test_the_sandwich_with_weights_counts_and_offsets(n_classes, offset, counts, monkeypatch):
    monkeypatch.setattr(scores, "FEWEST_ROWS", 3)  # so that clusters span blocks
    monkeypatch.setattr(scores, "BLOCK_ENTRIES", 0 if counts else 2000)
    data = study(n_classes, offset, counts)
    ours = data.summarise(groups=data.groups, reference=1)
    table = (data.y if counts else np.eye(n_classes)[data.y]) * data.weights[:, None]
    p = data.probabilities(ours, ours.coef, data.X)[:, ours.classes]
    design, mass = np.c_[np.ones(len(p)), data.X], table.sum(axis=1)
    by_row = np.einsum("ik,ij->ikj", table[:, ours.classes] - mass[:, None] * p, design)
    sums = pd.DataFrame(by_row.reshape(len(p), -1)).groupby(data.groups).sum().to_numpy()
    links = p[:, :, None] * (np.eye(n_classes - 1) - p[:, None])
    hessian = np.einsum("i,ikm,is,it->ksmt", mass, links, design, design).reshape(ours.cov.shape)
    halves, count = np.linalg.solve(hessian, sums.T), len(set(data.groups[mass > 0]))
    expected = halves @ halves.T * count / (count - 1)
    assert ours.n_clusters == count < len(sums)
    assert_allclose(ours.std_err.ravel(), expected.diagonal() ** 0.5, rtol=1e-5)
    assert_allclose(ours.cov, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize(
    "hold",
    [
        lambda g: g / 8,
        lambda g: (g - 75).astype(np.int8),
        lambda g: g.astype(np.uint64) << 56,
        lambda g: [f"clinic {i}" for i in g],
        lambda g: pd.Series(g).astype(str).astype("category"),
        lambda g: pl.Series(g.astype(str)),
        lambda g: np.datetime64("2020-01-01") + g,
    ],
)
def test_labels_of_any_type(hold):
    data = study(3)
    ours = summarise(scipy.sparse.csr_array(data.X), data.y, groups=hold(data.groups))
    assert_allclose(ours.std_err, summarise(data.X, data.y, groups=data.groups).std_err, rtol=1e-5)


def test_intervals_cover_clustered_data_where_plain_ones_do_not():
    """Rows are often copies of their cluster's first, so each one still follows the model."""
    rng, covered = np.random.default_rng(0), {"clustered": [], "plain": []}
    truth, groups = np.array([[0, 0], [0.3, 0.8], [-0.2, -0.5]]), np.arange(120).repeat(6)
    at = np.array([[0.5]])
    chances = np.exp(truth @ [1, 0.5]) / np.exp(truth @ [1, 0.5]).sum()
    effects = chances * (truth[:, 1] - chances @ truth[:, 1])
    for _ in range(200):
        X = rng.normal(size=(len(groups), 1))
        source = np.where(rng.random(len(X)) < 0.7, 6 * groups, np.arange(len(X)))
        X, y = X[source], draw_labels(truth[:, 0] + X * truth[:, 1], rng)[source]
        for kind, labels in ("clustered", groups), ("plain", None):
            result = summarise(X, y, groups=labels)
            intervals = [
                result.conf_int().reshape(-1, 2),
                result.marginal_effects(at).conf_int()[:, 0],
                np.concatenate(result.predict(at)[1:]).T,
            ]
            true = truth[1:].ravel(), effects, chances
            pairs = zip(intervals, true, strict=True)
            covered[kind].append(
                [((ends[:, 0] < t) & (t < ends[:, 1])).mean() for ends, t in pairs]
            )
    assert_allclose(np.mean(covered["clustered"], axis=0), 0.95, atol=0.025)
    assert np.mean(covered["plain"], axis=0).max() < 0.8


def test_a_dummy_for_each_cluster_leaves_the_other_terms_testable():
    data, groups = study(2), np.arange(600) % 12
    X = np.c_[data.X[:, :2], np.eye(12)[groups, 1:]]
    ours = summarise(X, data.y, groups=groups)
    settings = {"groups": groups, "use_correction": False}
    theirs = sm.Logit(data.y, sm.add_constant(X)).fit(disp=0, cov_type="cluster", cov_kwds=settings)
    assert_allclose(ours.std_err[0, 1:3], theirs.bse[1:3] * (12 / 11) ** 0.5, rtol=1e-5)
    assert ours.test(["x0", "x1"]).df == 2
    with pytest.raises(ValueError, match="too few clusters"):
        ours.test(range(3, 14))
    with pytest.raises(ValueError, match="too few clusters bear on them"):
        summarise(X[:, 2:], data.y, groups=groups)


def test_too_few_clusters_for_a_test():
    data = study(3)
    ours = summarise(data.X, data.y, groups=data.groups % 4)
    assert ours.test("x0").df == 2
    with pytest.raises(ValueError, match=r"too few clusters .* 4 degrees .* least 5 .* are 4"):
        ours.test(["x0", "x1"])
    assert np.isnan(ours.model_test.p_value)
    assert "too few clusters for χ²(10)" in str(ours) and "tend to be too small" in str(ours)


def test_refusals():
    data = study(3)
    for groups, message in [
        (np.zeros(600), "one cluster"),
        (data.groups[1:], "X and groups have inconsistent numbers"),
        (np.c_[data.groups, data.groups], "one cluster label for each row"),
        (np.where(data.groups == 3, np.nan, data.groups), "groups has nan at position"),
        ([None, *map(str, data.groups[1:])], "groups contains NaN or a missing label"),
    ]:
        with pytest.raises(ValueError, match=message):
            summarise(data.X, data.y, groups=groups)
    with pytest.raises(ValueError, match='errors="model" takes the rows to be independent'):
        summarise(data.X, data.y, groups=data.groups, errors="model")
    for groups in data.groups % 30, data.groups % 9:  # more than the coefficients, and fewer
        with pytest.raises(ValueError, match="of x5: too few clusters bear on them"):
            summarise(np.c_[data.X, groups == 0], data.y, groups=groups)
