"""The zoo exercise: train on a CSV file of numbers whose last column is the label."""

import argparse

import numpy as np

import softmax_ext as sx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", help="the UCI Zoo table without its names, or any like it")
try:
    table = np.loadtxt(
        parser.parse_args().csv, np.float32, delimiter=",", ndmin=2, encoding="utf-8-sig"
    )
except (OSError, ValueError) as error:
    parser.error(f"cannot read the file as comma-separated numbers: {error}")
X, y = table[:, :-1], table[:, -1]

model = sx.SoftmaxSGD(learning_rate=0.1, epochs=2001, batch_size=None).fit(X, y)
for step in range(0, 2001, 200):
    loss, accuracy = model.history_["loss"][step], model.history_["accuracy"][step]
    print(f"step {step:4}  loss {loss:.6f}  accuracy {accuracy:.1%}")

for predicted, label in zip(model.predict(X), y, strict=True):
    print(f"predicted {predicted:g}  label {label:g}{'' if predicted == label else '  wrong'}")
