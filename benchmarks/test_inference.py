"""A fit, clustered errors and marginal effects: against statsmodels, and on two million rows."""

import datasets
import large_jobs
import numpy as np
import pytest
from memory import in_new_process
from racing import both_ways, cases, optional
from report import duration

import softmax_ext as sx

CALLS = "fit and summary", "test", "predict"  # statsmodels has the last only for two classes

sm = optional("statsmodels.api")
needs_statsmodels = pytest.mark.skipif(sm is None, reason="needs statsmodels")


def peer_for(y, design):
    return (sm.Logit if y.max() == 1 else sm.MNLogit)(y, design)


def with_groups(n_rows, n_features, n_classes, cluster_size):
    """Each cluster's rows are scattered through the file."""
    X, y = datasets.generated(n_rows, n_features, n_classes)
    return X, y, np.random.default_rng(0).integers(n_rows // cluster_size, size=n_rows)


@needs_statsmodels
@cases(
    "shape",
    [(1000, 5, 3), (10_000, 10, 4)],
    [(20_000, 10, 2), (200_000, 20, 2), (20_000, 20, 5)],
)
def test_analysis(race, shape):
    X, y, groups = with_groups(*shape, 10)
    design, n_clusters = sm.add_constant(X), len(np.unique(groups))
    # Its own correction has another factor besides Stata's.
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    correction = np.sqrt(n_clusters / (n_clusters - 1))

    def theirs():
        result = peer_for(y, design).fit(disp=False, **options)
        margins = result.get_margeff()
        return result.bse.T * correction, margins.margeff.T, margins.margeff_se.T * correction

    def ours():
        result, effects = large_jobs.analyse(X, y, groups)
        shown = slice(1 if shape[2] == 2 else 0, None)
        return result.std_err, effects.effect[shown], effects.std_err[shown]

    case = "{:,} x {}, {} classes".format(*shape)
    race("inference", case, ours, both_ways("statsmodels", theirs), ours(), 1e-5)


@needs_statsmodels
@cases(
    "call, shape",
    [(call, (1000, 5, 2)) for call in CALLS],
    [(call, (100_000, 20, 2)) for call in CALLS] + [(call, (20_000, 10, 4)) for call in CALLS[:2]],
)
def test_calls(race, call, shape):
    X, y = datasets.generated(*shape)
    design, contrasts = sm.add_constant(X), np.kron(np.eye(shape[2] - 1), np.eye(shape[1] + 1)[1:3])

    def summarise():
        return sx.summary(sx.SoftmaxRegression(np.inf).fit(X, y), X, y)

    result, peer = summarise(), peer_for(y, design).fit(disp=False)
    ours, theirs = {
        "fit and summary": (
            lambda: summarise().std_err,
            lambda: peer_for(y, design).fit(disp=False).bse.T,
        ),
        "test": (
            lambda: result.test([1, 2]).statistic,
            lambda: peer.wald_test(contrasts, scalar=True).statistic,
        ),
        "predict": (
            lambda: result.predict(X)[1][:, 1],
            lambda: peer.get_prediction(design).conf_int()[:, 0],
        ),
    }[call]
    case = "{}, {:,} x {}, {} classes".format(call, *shape)
    race("inference's calls", case, ours, both_ways("statsmodels", theirs), ours(), 1e-5)


@pytest.mark.full
@pytest.mark.parametrize("cluster_size", [2, 1000])
def test_two_million_rows(tabulate, tmp_path, cluster_size):
    paths = [tmp_path / f"{name}.npy" for name in ("X", "y", "groups")]
    for path, array in zip(paths, with_groups(2_000_000, 20, 5, cluster_size), strict=True):
        np.save(path, array)
    (seconds, n_clusters), megabytes = in_new_process(large_jobs.analyse_files, *paths)
    cells = {"Data": "2,000,000 x 20, 5 classes", "Clusters": f"{n_clusters:,}"}
    cells |= {"Time": duration(seconds), "MB beyond X (target)": f"{megabytes:.0f} (300)"}
    missed = f"An analysis of 2,000,000 rows takes {megabytes:.0f} MB, against 300 MB."
    tabulate("inference's memory", cells, megabytes > 300 and missed)
    paths[0].unlink()
