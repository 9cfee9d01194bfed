"""A whole modelling job on a table with text columns and gaps, such as the Palmer penguins.

It encodes the table, chooses C, reports, plots, saves and predicts. Needs pandas and matplotlib.
"""

import argparse
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.metrics import ConfusionMatrixDisplay, classification_report
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import softmax_ext as sx
from softmax_ext import plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv")
parser.add_argument("--target", default="species", help="the column to predict")
parser.add_argument("--out", type=Path, default=Path("whole_job"), help="the folder to write to")
arguments = parser.parse_args()

table = pd.read_csv(arguments.csv)
if arguments.target not in table:
    parser.error(f"--target {arguments.target} is not one of the columns {list(table)}")
table = table.dropna(subset=arguments.target)
X, y = table.drop(columns=arguments.target), table[arguments.target]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# The fit needs no scaling. Scaling makes the penalty treat the columns alike.
numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
text = make_pipeline(
    SimpleImputer(strategy="most_frequent"),
    OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False),
)
encoder = make_column_transformer(
    (numbers, make_column_selector(dtype_include="number")),
    (text, make_column_selector(dtype_exclude="number")),
    verbose_feature_names_out=False,
).set_output(transform="pandas")  # so that the model knows the columns' names
pipeline = make_pipeline(encoder, sx.SoftmaxRegressionCV()).fit(X_train, y_train)
print(f"Chosen C: {pipeline[-1].C_:.3g}\n")
print(classification_report(y_test, pipeline.predict(X_test)))

# P-values need a model with no penalty, and few enough columns not to separate the classes.
pair = X_train.select_dtypes("number").iloc[:, :2].dropna()
small = sx.SoftmaxRegression(C=np.inf).fit(pair, y_train[pair.index])
print(sx.summary(small, pair, y_train[pair.index]))

with plt.rc_context({"text.parse_math": False}):  # scikit-learn's displays would read $ as maths
    figure, axes = plt.subplots(2, 2, figsize=(12, 9), layout="constrained")
    plot.coefficients(pipeline, ax=axes[0, 1])
    ConfusionMatrixDisplay.from_estimator(pipeline, X_test, y_test, ax=axes[1, 0])
    DecisionBoundaryDisplay.from_estimator(
        small, pair, response_method="predict", alpha=0.3, ax=axes[1, 1]
    )
    for label, rows in pair.groupby(y_train):
        axes[1, 1].scatter(*rows.to_numpy().T, s=12, label=label)
    axes[1, 1].legend()
plot.path(pipeline, ax=axes[0, 0])

arguments.out.mkdir(exist_ok=True)
figure.savefig(arguments.out / "report.png")
joblib.dump(pipeline, arguments.out / "pipeline.joblib")  # everything, for these library versions
pipeline[-1].save(arguments.out / "model.npz")  # the model alone, for any later release

stored, model = joblib.load(arguments.out / "pipeline.joblib"), sx.load(arguments.out / "model.npz")
print("\nFrom the pipeline:", *stored.predict(X_test[:5]))
print("From the model:   ", *model.predict(stored[:-1].transform(X_test[:5])))
