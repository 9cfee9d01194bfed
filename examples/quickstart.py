"""Classify scikit-learn's handwritten digits with both estimators."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import softmax_ext as sx

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
for model in (sx.SoftmaxRegression(), sx.SoftmaxSGD(random_state=0)):
    start = time.perf_counter()
    model.fit(X_train, y_train)
    seconds = time.perf_counter() - start
    print(
        f"{type(model).__name__:18} test accuracy {model.score(X_test, y_test):.1%}, "
        f"fitted in {1000 * seconds:.0f} ms"
    )
print(sx.config())
