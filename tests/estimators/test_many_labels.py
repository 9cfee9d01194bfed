"""Long columns of labels are matched to a sample of themselves, and numbered as NumPy would."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import softmax_ext as sx
from softmax_ext._estimators.labels import check_y, distinct_labels, number_labels

NAMES = np.array(["ant", "bee", "caterpillar", "dog", "rare", "é" * 30])
KINDS = {
    "negative": lambda codes: (codes - 2).astype("i2"),
    "large": lambda codes: codes * 10**12,
    "signed zeros": lambda codes: codes * np.where(np.arange(len(codes)) % 2 | codes, 1.0, -1.0),
    "float32": lambda codes: codes.astype(">f4"),
    "bool": lambda codes: codes > 2,
    "dates": lambda codes: codes.astype("M8[D]"),
    "text": lambda codes: NAMES[codes],
    "bytes": lambda codes: NAMES[:5].astype("S")[codes % 5],
    "variable text": lambda codes: NAMES[codes].astype("T"),
    "shared objects": lambda codes: NAMES.astype(object)[codes],
    "separate objects": lambda codes: NAMES[codes].astype(object),
    "backwards": lambda codes: NAMES[codes][::-2],
}


def codes_with_a_rare_class(n=20_000):
    codes = np.random.default_rng(0).choice([0, 1, 2, 3, 5], n)
    codes[n - 7] = 4
    return codes


@pytest.mark.parametrize("kind", KINDS)
def test_classes_and_numbers_are_those_of_numpy(kind):
    labels = KINDS[kind](codes_with_a_rare_class())
    expected, numbers = np.unique(labels, return_inverse=True)
    classes = distinct_labels(labels)
    assert classes.tolist() == expected.tolist()
    assert_array_equal(number_labels(labels, classes), numbers)
    assert_array_equal(number_labels(labels, classes[1:]), numbers - 1)


def test_a_sample_that_is_itself_sampled():
    labels = codes_with_a_rare_class(300_000) - 1
    assert_array_equal(number_labels(labels, distinct_labels(labels)), labels + 1)


@pytest.mark.parametrize("dtype", ["category", "string", object])
def test_a_series_of_text(dtype):
    pd = pytest.importorskip("pandas")
    labels = NAMES[codes_with_a_rare_class()]
    series = pd.Series(labels, dtype=dtype)
    assert check_y(series, None).tolist() == labels.tolist()
    series[5] = None
    with pytest.raises(ValueError, match="missing label"):
        distinct_labels(check_y(series, None))


def test_one_bad_label_is_named_by_its_own_position():
    y = codes_with_a_rare_class().astype(float)
    y[12_345] = np.nan
    with pytest.raises(ValueError, match="nan at position 12345"):
        sx.SoftmaxRegression().fit(np.ones((len(y), 1)), y)
