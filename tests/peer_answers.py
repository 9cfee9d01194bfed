"""Small seeded problems, and what glmnet and adelie make of them.

`python tests/peer_answers.py` needs both, and writes their coefficients to peer_answers.json.
"""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

ANSWERS = Path(__file__).with_suffix(".json")
C, N_ROWS, N_FEATURES = 0.12, 150, 8
FACTORS, LABELS = np.array([0, 0, 0.5, 0.5, 0.5, 1, 3, 3]), np.array([0, 0, 1, 1, 1, 2, 3, 3])

GLMNET = """
suppressMessages(library(glmnet))
read <- function(name) as.matrix(read.table(name))
glmnet.control(fdev = 0, devmax = 1)
fit <- glmnet(
  read("X"), read("table"), family = "{family}", type.multinomial = "{kind}", alpha = {alpha},
  weights = c(read("weights")), offset = read("offset"), penalty.factor = c(read("factors")),
  standardize = {standardize}, lambda = {strength} * 2^(8:0), thresh = 1e-18, maxit = 1e9
)
for (output in c(coef(fit))) cat(format(output[-1, 9], digits = 15), "\\n")
"""


@dataclass(frozen=True)
class Case:
    """The words of its name say what it has."""

    name: str

    def has(self, word):
        return word in self.name.split()

    def data(self):
        """X, a table of targets, weights, and an offset for each output."""
        rng, n_classes = np.random.default_rng(0), 2 if self.has("binary") else 3
        X = rng.standard_normal((N_ROWS, N_FEATURES)) + rng.standard_normal((N_ROWS, 1)) / 2 + 1
        effects = (
            rng.standard_normal((N_FEATURES, n_classes)) * (np.arange(N_FEATURES) < 5)[:, None]
        )
        table = np.eye(n_classes)[
            (X @ effects / 2 + rng.gumbel(size=(N_ROWS, n_classes))).argmax(1)
        ]
        X *= rng.lognormal(0, 0.5, N_FEATURES)
        weights = rng.uniform(0.2, 2, N_ROWS) if self.has("weights") else np.ones(N_ROWS)
        offset = rng.standard_normal((N_ROWS, 1 if n_classes == 2 else n_classes))
        if self.has("table"):
            table = table + rng.poisson(0.2, table.shape)
        return X, table, weights, offset * self.has("offset")

    @property
    def parameters(self):
        groups = "columns" if self.has("columns") else LABELS if self.has("groups") else None
        return {
            "C": C,
            "l1_ratio": 0.6 if self.has("elastic") else 1,
            "penalty_factor": FACTORS if self.has("factors") else np.ones(N_FEATURES),
            "feature_groups": groups,
            "standardize": self.has("standardize"),
        }


CASES = [
    Case(name)
    for name in (
        "glmnet factors",
        "glmnet offset",
        "glmnet columns",
        "glmnet binary elastic factors offset standardize weights",
        "glmnet elastic factors offset standardize table",
        "glmnet columns factors offset standardize weights",
        "glmnet columns elastic factors offset table",
        "adelie groups",
        "adelie binary groups",
        "adelie columns elastic offset",
        "adelie groups factors offset standardize weights",
        "adelie binary groups factors offset standardize table",
    )
]


def by_glmnet(case):
    (X, table, weights, offset), ours = case.data(), case.parameters
    factors = ours["penalty_factor"]  # which glmnet rescales to a mean of 1
    script = GLMNET.format(
        family="binomial" if case.has("binary") else "multinomial",
        kind="grouped" if case.has("columns") else "ungrouped",
        alpha=ours["l1_ratio"],
        standardize=int(ours["standardize"]),
        strength=factors.mean() / (C * weights @ table.sum(axis=1)),
    )
    arrays = {"X": X, "table": table, "weights": weights, "offset": offset, "factors": factors}
    with TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.savetxt(Path(folder, name), values)
        Path(folder, "fit.R").write_text(script)
        printed = subprocess.check_output(["Rscript", "fit.R"], cwd=folder, text=True)
    return np.loadtxt(printed.splitlines(), ndmin=2)


def by_adelie(case):
    import adelie

    (X, table, weights, offset), ours = case.data(), case.parameters
    masses, n_outputs = weights * table.sum(axis=1), offset.shape[1]
    shares, scales = table / table.sum(axis=1, keepdims=True), np.ones(N_FEATURES)
    if ours["standardize"]:
        scales = np.cov(X.T, aweights=masses, bias=True).diagonal() ** 0.5
    if n_outputs == 1:
        family, offset = adelie.glm.binomial(shares[:, 1].copy(), weights=masses), offset[:, 0]
    else:
        family = adelie.glm.multinomial(shares, weights=masses)
    labels = LABELS if case.has("groups") else np.arange(N_FEATURES)
    _, starts, counts = np.unique(labels, return_index=True, return_counts=True)
    fit = adelie.grpnet(
        np.asfortranarray(X / scales), family, groups=starts, alpha=ours["l1_ratio"],
        penalty=ours["penalty_factor"][starts] * counts**0.5, offsets=offset,
        lmda_path=2.0 ** np.arange(9) / (C * masses.sum() * n_outputs), tol=1e-17, irls_tol=1e-17,
        max_iters=10**9, early_exit=False, progress_bar=False,
    )  # fmt: skip
    return fit.betas[8].toarray().reshape(N_FEATURES, n_outputs).T / scales


if __name__ == "__main__":
    found = {case.name: (by_glmnet if case.has("glmnet") else by_adelie)(case) for case in CASES}
    lines = [f'"{name}": {json.dumps(coef.round(7).tolist())}' for name, coef in found.items()]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
