import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracles import blobs
from sklearn.exceptions import NotFittedError

import softmax_ext as sx
from softmax_ext import plot


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_history():
    X, y = blobs()
    model, given = sx.SoftmaxSGD(epochs=4).fit(X, y, X_val=X, y_val=y), plt.subplots()[1]
    assert plot.history(model, ax=given) is given
    drawn = {line.get_label(): line.get_ydata() for ax in given.figure.axes for line in ax.lines}
    assert_array_equal(drawn["loss"], model.history_["loss"])
    assert_array_equal(drawn["validation accuracy"], model.history_["val_accuracy"])
    model = sx.SoftmaxRegression().fit(X, y)
    assert_array_equal(plot.history(model).lines[0].get_ydata(), model.history_["objective"])


@pytest.mark.parametrize("image_shape", [None, (2, 2)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_names_are_drawn_as_typed(image_shape, n_classes):
    X, y = blobs(n_features=4, n_classes=n_classes)
    names = np.array(["a_b", r"$\nonsense$", "$x_1$", "50%"])
    model = sx.SoftmaxRegression().fit(pd.DataFrame(X, columns=names), names[y])
    ax = plot.coefficients(model, image_shape)
    ax.figure.canvas.draw()
    texts = [
        t
        for t in [*ax.texts, *ax.get_xticklabels(), *ax.get_yticklabels()]
        if t.get_text() in names
    ]
    assert len(texts) == len(model.coef_) + 4 * (image_shape is None)
    assert not any(text.get_parse_math() for text in texts)
    assert_array_equal(np.ravel([image.get_array() for image in ax.images]), model.coef_.ravel())


def test_path():
    model = sx.SoftmaxRegressionCV([10, 0.1, 1]).fit(*blobs())
    ax = plot.path(model)
    assert_array_equal(
        ax.figure.axes[1].lines[0].get_ydata(), model.scores_.mean(axis=0)[[1, 2, 0]]
    )
    assert len(ax.lines) == model.coef_.size + 1 and ax.get_xscale() == "log"


def test_bad_arguments_open_no_figure():
    model = sx.SoftmaxRegression().fit(*blobs())
    with pytest.raises(NotFittedError):
        plot.history(sx.SoftmaxSGD())
    with pytest.raises(ValueError, match="image_shape"):
        plot.coefficients(model, (2, 2))
    with pytest.raises(TypeError, match="SoftmaxRegressionCV"):
        plot.path(model)
    assert not plt.get_fignums()
