"""Each peer's way to solve a `Problem`, with its data already in the layout that it likes."""

import shutil
import signal
import subprocess
from functools import cache, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.sparse
from hindsight import Peer
from problems import Model, Problem
from racing import Entrant, left_out, optional
from sklearn_names import logistic_regression

ENOUGH = 10**6  # iterations, so that only `tol` stops a peer
LARGEST_HESSIAN = 2500  # rows, beyond which newton-cholesky only wastes the search's time
R_STARTS_IN = 3  # seconds, with reading the problem


def scikit_learn(solver: str, X: Any, problem: Problem, tol: float, n_threads: int) -> Entrant:
    model = logistic_regression(
        problem.C, l1_ratio=problem.l1_ratio, solver=solver, tol=tol, max_iter=ENOUGH,
        random_state=0, intercept_scaling=1000,  # so that liblinear all but spares the intercept
    )  # fmt: skip
    return Entrant(partial(model.fit, X, problem.y))


def intelex(X: Any, problem: Problem, tol: float, n_threads: int) -> Entrant:
    from sklearnex.linear_model import LogisticRegression

    model = LogisticRegression(C=problem.C, tol=tol, max_iter=ENOUGH, n_jobs=n_threads)
    return Entrant(partial(model.fit, X, problem.y))


@lru_cache(maxsize=1)
def liblinear_rows(problem: Problem) -> Any:
    from liblinear import liblinearutil as library

    return library.problem(problem.y, scipy.sparse.csr_matrix(problem.double), bias=1)


def liblinear(problem: Problem, tol: float, n_threads: int) -> Entrant:
    from liblinear import liblinearutil as library

    rows = liblinear_rows(problem)
    options = f"-s {6 if problem.l1_ratio else 0} -c {problem.C} -B 1 -R -e {tol} -m {n_threads} -q"

    def answer(model: Any) -> Model:
        weights = np.ctypeslib.as_array(model.w, (problem.X.shape[1] + 1,))
        weights = weights * (1 if model.get_labels()[0] == 1 else -1)
        return Model(weights[None, :-1], weights[-1:])

    return Entrant(partial(library.train, rows, library.parameter(options)), answer=answer)


def skglm(problem: Problem, tol: float, n_threads: int) -> Entrant:
    from skglm import SparseLogisticRegression

    make = partial(SparseLogisticRegression, problem.strength, problem.l1_ratio, tol)
    make(max_iter=1, max_epochs=1).fit(problem.by_column, problem.y)  # which compiles it
    return Entrant(partial(make(max_iter=1000).fit, problem.by_column, problem.y))


def cyanure(solver: str, problem: Problem, tol: float, n_threads: int) -> Entrant:
    from cyanure.estimators import Classifier

    l1 = problem.strength * problem.l1_ratio
    model = Classifier(
        loss="multiclass-logistic", penalty="l1" if problem.l1_ratio == 1 else "elasticnet",
        lambda_1=l1, lambda_2=problem.strength - l1, fit_intercept=True, solver=solver, tol=tol,
        max_iter=10**5, n_threads=n_threads, verbose=False,
    )  # fmt: skip
    return Entrant(
        partial(model.fit, problem.double, problem.y),
        answer=lambda model: Model(model.coef_.T, model.intercept_.ravel()),
    )


def penalty_path(problem: Problem, length: int) -> np.ndarray:
    """From the weakest penalty that leaves no coefficient. Path solvers diverge without one."""
    return problem.strength * np.geomspace(problem.C / problem.first_C, 1, length)


class Ungrouped:
    """adelie groups a column's classes, at `groups * n_classes`. This gives each its own group."""

    def __init__(self, n_features: int) -> None:
        self.n_features = n_features

    def __mul__(self, n_classes: int) -> np.ndarray:
        return np.arange(self.n_features * n_classes)


def adelie(length: int, problem: Problem, tol: float, n_threads: int, folds: int = 0) -> Entrant:
    """With `folds`, it cross-validates too, and the answer is the whole path."""
    import adelie as library

    wrap = library.matrix.sparse if problem.sparse else library.matrix.dense
    X, n_outputs = wrap(problem.by_column, n_threads=n_threads), problem.n_classes
    if problem.n_classes == 2:
        family, n_outputs = library.glm.binomial(problem.y.astype(np.float64)), 1
    else:
        family = library.glm.multinomial(np.eye(n_outputs)[problem.y])
    path = penalty_path(problem, length) / n_outputs
    options = {
        "alpha": problem.l1_ratio, "tol": tol, "irls_tol": tol, "max_iters": 10**9,
        "early_exit": False, "n_threads": n_threads, "progress_bar": False,
    }  # fmt: skip
    if problem.group_size:
        options["groups"] = np.arange(0, X.cols(), problem.group_size)
        options["penalty"] = np.sqrt(np.bincount(problem.groups))
    elif n_outputs > 1:
        options["groups"] = Ungrouped(X.cols())
    if folds:  # it makes its own path, which this ends where ours does
        ratio = path[-1] / library.grpnet(X, family, lmda_path_size=0, progress_bar=False).lmda_max

    def call() -> Any:
        if folds:
            library.cv_grpnet(
                X, family, min_ratio=ratio, lmda_path_size=length, n_folds=folds, seed=0, **options
            )
        return library.grpnet(X, family, lmda_path=path, **options)

    def answer(fit: Any) -> Model | list[Model]:
        coefs = fit.betas.toarray().reshape(len(fit.intercepts), -1, n_outputs).swapaxes(1, 2)
        models = list(map(Model, coefs, fit.intercepts))
        return models if folds else models[-1]

    return Entrant(call, answer=answer)


def glmnet(length: int, problem: Problem, tol: float, n_threads: int, folds: int = 0) -> Entrant:
    """With `folds`, it is `cv.glmnet`, and the answer is the whole path."""
    entries, path = scipy.sparse.coo_array(problem.double), penalty_path(problem, length)
    arrays = {"rows": entries.row, "columns": entries.col, "values": entries.data}
    settings = *entries.shape, problem.l1_ratio, tol, problem.group_size or 0, folds

    def call() -> tuple[Model | list[Model], float]:
        limit = signal.getitimer(signal.ITIMER_PROF)[0]  # a search's, which R must keep too
        with TemporaryDirectory() as folder:
            for name, values in (arrays | {"y": problem.y, "path": path}).items():
                values.astype(np.float64).tofile(Path(folder, name))
            script = Path(__file__).with_name("glmnet.R")
            seconds = subprocess.check_output(
                ["Rscript", *map(str, (script, folder, *settings))],
                preexec_fn=lambda: signal.setitimer(
                    signal.ITIMER_PROF, limit and limit + R_STARTS_IN
                ),
            )
            fits = np.fromfile(Path(folder, "fit")).reshape(-1, length, entries.shape[1] + 1)
        models = [Model(fit[:, 1:], fit[:, 0]) for fit in fits.swapaxes(0, 1)]
        return models if folds else models[-1], float(seconds)

    return Entrant(call, answer=lambda result: result[0], own_seconds=lambda result: result[1])


@cache
def has_glmnet() -> bool:
    check = ["Rscript", "-e", "find.package('glmnet')"]
    if shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode:
        return True
    left_out.add("glmnet")
    return False


def for_problem(problem: Problem) -> dict[str, Peer]:
    """The installed peers that can solve it, likeliest winners first."""
    binary, peers = problem.n_classes == 2, {}
    if problem.l1_ratio and not binary:
        if optional("cyanure") and not problem.sparse:
            peers["cyanure qning-miso"] = partial(cyanure, "qning-miso")
        if has_glmnet():
            peers |= {f"glmnet, path of {n}": partial(glmnet, n) for n in (10, 40)}
        if optional("adelie"):
            peers |= {f"adelie, path of {n}": partial(adelie, n) for n in (5, 20)}
        if optional("cyanure"):
            peers |= {f"cyanure {s}": partial(cyanure, s) for s in ("qning-ista", "qning-miso")}
    if binary and optional("liblinear") and (problem.sparse or problem.l1_ratio):
        peers["LIBLINEAR"] = liblinear
    solvers = ["saga"] if problem.l1_ratio else ["newton-cg", "lbfgs", "sag", "saga"]
    if problem.X.shape[1] * (problem.n_classes - 1) < LARGEST_HESSIAN and not problem.l1_ratio:
        solvers.insert(0 if problem.X.shape[1] < 400 else 1, "newton-cholesky")
    # A solver that works in float32 may never get close enough, so it may have a copy in float64.
    copies = {"": problem.X} | ({", float64": problem.double} if problem.X.dtype == "f4" else {})
    for solver in solvers + ["liblinear"] * binary:
        for suffix, X in copies.items():
            if solver == "lbfgs" and not problem.sparse and optional("sklearnex"):
                peers[f"intelex lbfgs{suffix}"] = partial(intelex, X)  # its only own solver
            peers[solver + suffix] = partial(scikit_learn, solver, X)
    if binary and optional("liblinear"):
        peers["LIBLINEAR"] = liblinear
    if binary and optional("skglm"):
        peers["skglm"] = skglm
    return {name: partial(peer, problem) for name, peer in peers.items()}
