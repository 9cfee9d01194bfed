"""A whole modelling job on a table with text columns and gaps, such as the Palmer penguins.

It encodes the table, chooses C, reports, plots, saves and predicts. Needs pandas and matplotlib.
"""

import argparse
import csv
import sys
import warnings
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.metrics import ConfusionMatrixDisplay, classification_report
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import softmax_ext as sx
from softmax_ext import plot

FEWEST_ROWS = 7  # of a class: two to test on, and one for each of five folds


def read_table(path: str, target: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", na_values="?")
    if target not in table:
        raise ValueError(f"--target {target} is not one of the columns {list(table)}")
    usable = table[target].map(table[target].value_counts()) >= FEWEST_ROWS
    if not usable.all():
        print(f"Left out {sum(~usable)} rows with no class, or one of under {FEWEST_ROWS} rows.")
    X, y = table[usable].drop(columns=target), table[target][usable]
    if y.nunique() < 2:
        raise ValueError(f"{target} needs two classes with at least {FEWEST_ROWS} rows each")
    X = X.dropna(axis="columns", how="all")
    return X.astype(dict.fromkeys(X.select_dtypes(bool), float)), y


def build_pipeline(X: pd.DataFrame) -> Pipeline:
    numbers, text = list(X.select_dtypes("number")), list(X.select_dtypes(exclude="number"))
    print(f"Read {len(X)} rows and {len(numbers)} columns of numbers. Read as text: {text}")
    # The fit needs no scaling. Scaling makes the penalty treat the columns alike.
    scale = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    dummies = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        # Values seen only once, such as names, share a column with those never seen.
        OneHotEncoder(min_frequency=2, handle_unknown="infrequent_if_exist", sparse_output=False),
    )
    encoder = make_column_transformer(
        (scale, numbers), (dummies, text), verbose_feature_names_out=False
    ).set_output(transform="pandas")  # so that the model knows the columns' names
    return make_pipeline(encoder, sx.SoftmaxRegressionCV())


def print_summary(X: pd.DataFrame, y: pd.Series) -> None:
    """P-values need a model with no penalty, and few enough columns not to separate the classes."""
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = sx.SoftmaxRegression(C=np.inf).fit(X, y)  # summary names any trouble itself
        print(sx.summary(model, X, y))
    except ValueError as error:
        print(f"No p-values for {list(X)}. {error}")


def draw_regions(pair: pd.DataFrame, y: pd.Series, ax: Axes) -> None:
    """The rows on two columns, over the class that those two alone predict."""
    model = make_pipeline(StandardScaler(), sx.SoftmaxRegression())
    classes, numbers = np.unique(y, return_inverse=True)
    model.fit(pair.to_numpy(), numbers)
    colours = plt.get_cmap("tab10").colors
    if len(classes) > len(colours):
        colours = plt.get_cmap("turbo")(np.linspace(0, 1, len(classes)))
    dots = [
        ax.scatter(*pair[numbers == k].to_numpy().T, s=12, color=colours[k])
        for k in range(len(classes))
    ]
    across, up = np.meshgrid(np.linspace(*ax.get_xlim(), 300), np.linspace(*ax.get_ylim(), 300))
    regions = model.predict(np.c_[across.ravel(), up.ravel()]).reshape(across.shape)
    # Fixed limits keep each class's colour, even if some class has no region.
    ax.pcolormesh(
        across, up, regions, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(colours) - 0.5,
        alpha=0.25, zorder=0,
    )  # fmt: skip
    ax.set(xlabel=pair.columns[0], ylabel=pair.columns[1])
    ax.legend(
        dots, map(str, classes), loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(dots) // 16
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv")
parser.add_argument("--target", default="species", help="the column to predict")
parser.add_argument("--out", type=Path, default=Path("whole_job"), help="the folder to write to")
arguments = parser.parse_args()

try:
    X, y = read_table(arguments.csv, arguments.target)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    pipeline = build_pipeline(X).fit(X_train, y_train)
except (OSError, ValueError, csv.Error) as error:
    sys.exit(f"Cannot use {arguments.csv}: {error}")
print(f"Chosen C: {pipeline[-1].C_:.3g}\n")
print(classification_report(y_test, pipeline.predict(X_test), zero_division=0))

measured = X_train.select_dtypes("number")
few = measured.loc[:, measured.nunique() > 1].iloc[:, :2].dropna()
if not few.empty:
    print_summary(few, y_train[few.index])

arguments.out.mkdir(parents=True, exist_ok=True)
with plt.rc_context({"text.parse_math": False}):  # or a $ in a name would be read as maths
    figure, axes = plt.subplots(2, 2, figsize=(13, 9), layout="constrained")
    plot.coefficients(pipeline, ax=axes[0, 1])
    ConfusionMatrixDisplay.from_estimator(
        pipeline, X_test, y_test, include_values=y.nunique() <= 12, ax=axes[1, 0]
    )
    if few.shape[1] == 2 and y_train[few.index].nunique() > 1:
        draw_regions(few, y_train[few.index], axes[1, 1])
    else:
        axes[1, 1].remove()
plot.path(pipeline, ax=axes[0, 0])

figure.savefig(arguments.out / "report.png")
joblib.dump(pipeline, arguments.out / "pipeline.joblib")  # everything, for these library versions
pipeline[-1].save(arguments.out / "model.npz")  # the model alone, for any later release

stored, model = joblib.load(arguments.out / "pipeline.joblib"), sx.load(arguments.out / "model.npz")
print("\nFrom the pipeline:", *stored.predict(X_test[:5]))
print("From the model:   ", *model.predict(stored[:-1].transform(X_test[:5])))
