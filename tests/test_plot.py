import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import softmax_ext as sx
from softmax_ext import plot

CS = np.logspace(-2, 1, 10)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts_of(artist):
    return [text.get_text() for text in artist.findobj(Text) if text.get_visible()]


@pytest.mark.parametrize("make_axes", [plt.subplot, lambda: plt.axes((0.1, 0.2, 0.5, 0.6))])
def test_loss_and_accuracy_share_out_the_room_of_the_given_axes(make_axes):
    X, y = blobs()
    model, given = sx.SoftmaxSGD(epochs=4).fit(X, y, X_val=X, y_val=y), make_axes()
    room = given.get_position()
    assert plot.history(model, ax=given) is given
    for ax, name in zip(given.figure.axes, ["loss", "accuracy"], strict=True):
        drawn = [line.get_ydata() for line in ax.lines]
        assert_array_equal(drawn, [model.history_[name], model.history_[f"val_{name}"]])
    upper, lower = (ax.get_position() for ax in given.figure.axes)
    assert lower.y1 < upper.y0
    assert_allclose([lower.y0, upper.y1], [room.y0, room.y1])


def test_history_of_newton_steps():
    model = sx.SoftmaxRegression().fit(*blobs())
    assert_array_equal(plot.history(model).lines[0].get_ydata(), model.history_["objective"])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("picture", ["heat map", "images", "lists", "path", "forest"])
def test_names_are_drawn_as_typed(picture, n_classes):
    X, y = blobs(n_features=4, n_classes=n_classes, spread=0.5)
    columns, classes = ["_a", r"$\b$", "$c^$", "d\n"], np.array(["$e^$", "_f", "_g"])[:n_classes]
    X, y = pd.DataFrame(X, columns=columns), classes[y]
    model = sx.SoftmaxRegression(np.inf).fit(X, y)
    ax = {
        "heat map": lambda: plot.coefficients(model),
        "images": lambda: plot.coefficients(model, (2, 2)),
        "lists": lambda: plot.coefficients(model, top=4),
        "path": lambda: plot.path(sx.SoftmaxRegressionCV([0.1, 1]).fit(X, y)),
        "forest": lambda: plot.coefficients(sx.summary(model, X, y)),
    }[picture]()
    ax.figure.canvas.draw()  # which raises if "$c^$" is read as maths
    expected = [] if picture == "images" else [*columns[:3], r"d\n"]
    if (picture, n_classes) != ("path", 2):
        expected.extend(classes[-len(model.coef_) :])
    assert all(name in " ".join(texts_of(ax)) for name in expected)


@pytest.mark.parametrize("image_shape", [None, (2, 3)])
def test_exact_zeros_have_a_colour_that_no_small_value_has(image_shape):
    model = sx.SoftmaxRegression().fit(*blobs(n_features=6, n_classes=2))
    model.coef_ = np.array([[0, 1e-300, -1e-9, 0, 5, -2]])
    ax = plot.coefficients(model, image_shape)
    [image] = ax.images
    assert_array_equal(image.get_array().data.ravel(), model.coef_.ravel())
    colours = image.to_rgba(image.get_array()).reshape(6, 4)
    assert_array_equal(colours[0], colours[3])
    assert abs(colours[1:3] - colours[0]).max(axis=1).min() > 0.2
    assert "exactly 0 (2 of 6)" in texts_of(ax)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_text_pipeline_lists_the_top_words_of_each_class(n_classes):
    rng, y = np.random.default_rng(0), np.arange(90) % n_classes
    topics, words = np.array(["cars", "food", "sport"]), ["wheel", "bread", "goal"]
    texts = [" ".join([words[k], *(f"w{j}" for j in rng.integers(500, size=9))]) for k in y]
    pipeline = make_pipeline(CountVectorizer(), sx.SoftmaxRegression()).fit(texts, topics[y])
    ax = plot.coefficients(pipeline)
    drawn = [text.get_text() for text in ax.texts]
    assert not ax.images
    for k in range(n_classes):
        first = drawn.index(topics[k]) + 1
        coef = pipeline[-1].coef_[k * (n_classes > 2), pipeline[0].vocabulary_[words[k]]]
        assert drawn[first : first + 2] == [words[k], f"{abs(coef):+.3g}"]


def test_lists_leave_out_zeros_and_show_the_classes_asked_for():
    model = make_pipeline(FunctionTransformer(), sx.SoftmaxRegression()).fit(*blobs(30, 400))
    model[-1].coef_[:] = 0
    model[-1].coef_[2, [7, 8, 399]] = -3, 1e-9, 2
    ax = plot.coefficients(model, classes=[2, 0], top=2)
    drawn = [text.get_text() for text in ax.texts]
    assert drawn == ["2", "x399", "+2", "x7", "-3", "0", "no feature"]
    assert "3 of 400 features" in ax.get_title()


def test_path_marks_both_choices_around_a_band_of_one_standard_error():
    X, y = blobs(150, 8, spread=0.7)
    best, simplest = (
        sx.SoftmaxRegressionCV(CS[::-1], select=rule).fit(X, y) for rule in ("best", "1se")
    )
    upper, lower = plot.path(simplest).figure.axes
    means, errors = best.scores_.mean(axis=0)[::-1], scipy.stats.sem(best.scores_)[::-1]
    assert_allclose(lower.lines[0].get_xydata(), np.c_[CS, means])
    band = lower.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.unique([means - errors, means + errors]))
    for ax in (upper, lower):
        assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [best.C_, simplest.C_]
    legend = texts_of(upper.get_legend())
    assert "± one standard error" in legend and upper.get_xscale() == "log"
    assert f"1se: C = {simplest.C_:.3g}, 8 features (chosen)" in legend


def test_path_names_the_lines_that_enter_first_and_keeps_the_names_apart():
    X, y = blobs(200, 60, 2, spread=0.2)
    model = sx.SoftmaxRegressionCV(CS[:6], l1_ratio=1).fit(X, y)
    ax = plot.path(model, feature_names=range(60))
    used = model.coef_path_[:, 0] != 0
    entry = np.where(used.any(axis=0), used.argmax(axis=0), np.inf)
    named = [int(text.get_text()) for text in ax.texts]
    assert len(named) == 20 and entry[named].max() <= np.delete(entry, named).min()
    assert len(ax.lines) == np.isfinite(entry).sum() + 2
    assert_array_equal([text.xy[1] for text in ax.texts], model.coef_path_[-1, 0, named])
    ax.figure.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_path_of_a_validation_set_or_of_a_search_that_is_cut_short():
    X, y = blobs(spread=0.3)
    model = sx.SoftmaxRegressionCV([1e-5, 1e-4, np.inf], l1_ratio=1).fit(X, y, X_val=X, y_val=y)
    legend = texts_of(plot.path(model).get_legend())
    assert legend[:2] == ["validation score", "best: C = inf, 5 features (chosen)"]
    model = sx.SoftmaxRegressionCV(CS).fit(X, y, callback=lambda model: True)
    assert plot.path(model).figure.axes[1].lines[0].get_xdata() == CS[:1]


@pytest.mark.parametrize("exponentiate", [False, True])
def test_a_forest_plot_has_the_summarys_intervals(exponentiate):
    X, y = blobs(spread=0.5)
    result = sx.summary(sx.SoftmaxRegression(np.inf).fit(X, y), X, y, reference=1)
    ax = plot.coefficients(result, alpha=0.1, exponentiate=exponentiate)
    table = result.to_frame(0.1, exponentiate=exponentiate).drop("intercept", level="term")
    for label, dots, bars in zip([0, 2], ax.lines[:2], ax.collections, strict=True):
        assert_allclose(dots.get_xdata(), table.loc[label].iloc[:, 0])
        assert_allclose(np.array(bars.get_segments())[..., 0], table.loc[label][["lower", "upper"]])
    assert ax.lines[2].get_xdata()[0] == exponentiate and "90%" in ax.get_xlabel()
    assert ax.get_xscale() == ("log" if exponentiate else "linear")
    [tick] = plot.coefficients(result, classes=[2], top=1).get_yticklabels()
    assert tick.get_text() == table.loc[2].z.abs().idxmax()


def test_bad_arguments_open_no_figure():
    X, y = blobs(spread=0.5)
    model = sx.SoftmaxRegression(np.inf).fit(X, y)
    with pytest.raises(NotFittedError):
        plot.history(sx.SoftmaxSGD())
    with pytest.raises(TypeError, match="SoftmaxRegressionCV"):
        plot.path(model)
    for subject, options in [
        (model, {"image_shape": (2, 2)}),
        (model, {"image_shape": (1, 5), "top": 3}),
        (model, {"top": 0}),
        (model, {"classes": [0, 7]}),
        (model, {"feature_names": ["a"]}),
        (model, {"exponentiate": True}),
        (sx.summary(model, X, y), {"alpha": 95}),
    ]:
        with pytest.raises(ValueError, match=next(iter(options))):
            plot.coefficients(subject, **options)
    assert not plt.get_fignums()
