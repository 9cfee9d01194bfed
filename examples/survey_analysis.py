"""An analysis from the frame to a paper's table and figure: party identification in 1996.

The data are the American National Election Study's, as statsmodels ships them. Needs statsmodels,
pandas, Jinja2 and matplotlib.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from statsmodels.datasets import anes96

import softmax_ext as sx
from softmax_ext import plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("survey_analysis"), help="a folder")
out = parser.parse_args().out

survey = anes96.load_pandas().data
party = pd.cut(survey.PID, [-1, 1, 4, 6], labels=["Democrat", "Independent", "Republican"])
X = pd.DataFrame(
    {
        "education": pd.cut(survey.educ, [0, 3, 4, 7], labels=["school", "college", "degree"]),
        "age (decades)": survey.age / 10,
        "income band": survey.income,
        "conservatism": survey.selfLR,
    }
)
# Neighbours think alike. The file does not name places, so their populations stand in for them.
place = survey.popul

encoder = make_column_transformer(
    (OneHotEncoder(drop=["school"]), ["education"]),
    remainder="passthrough",
    verbose_feature_names_out=False,
)
model = make_pipeline(encoder, sx.SoftmaxRegression(C=np.inf)).fit(X, party)
result = sx.summary(model, X, party, groups=place, reference="Independent")
effects = result.marginal_effects(X, categories=["education"])
print(result, result.test("education"), effects, sep="\n\n")

out.mkdir(parents=True, exist_ok=True)
ratios = result.to_frame(exponentiate=True).drop("intercept", level="term")
ratios[["ratio", "lower", "upper"]].to_latex(out / "ratios.tex", float_format="%.2f", escape=True)

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.2), layout="constrained")
plot.coefficients(result, exponentiate=True, ax=left)
scale = np.linspace(1, 7, 61)
typical = X.select_dtypes("number").median().to_dict() | {"education": "college"}
probabilities, lower, upper = result.predict(pd.DataFrame(typical | {"conservatism": scale}))
for k, (name, colour) in enumerate(zip(model.classes_, ["C0", "0.4", "C1"], strict=True)):
    right.plot(scale, probabilities[:, k], color=colour, label=name)
    right.fill_between(scale, lower[:, k], upper[:, k], color=colour, alpha=0.2, linewidth=0)
right.set(xlabel="conservatism", ylabel="probability, with 95% confidence interval", ylim=(0, 1))
right.set_title("At the median age and income, with some college", fontsize="medium")
right.legend(frameon=False)
figure.savefig(out / "figure.png", dpi=120)
print(f"\nWrote {out / 'ratios.tex'} and {out / 'figure.png'}")
