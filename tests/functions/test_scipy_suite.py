"""SciPy's own tests of logsumexp, softmax and log_softmax, run against ours."""

import pytest

pytestmark = pytest.mark.every_tier

RUN = """
    from functools import partial
    import pytest, scipy.special, softmax_ext as sx

    class Ours:
        def pytest_runtest_setup(self, item):
            for name in ("logsumexp", "softmax", "log_softmax"):
                setattr(item.module, name, partial(with_scipys_default_axis, getattr(sx, name)))

        def pytest_runtest_makereport(self, item, call):
            if call.when == "call":
                print("outcome:", call.excinfo.exconly() if call.excinfo else "passed")

    def with_scipys_default_axis(function, x, axis=None, **options):
        return function(x, axis, **options)

    module = "scipy.special.tests.test_logsumexp"
    pytest.main(["--pyargs", module, "-qs", "--tb=no", "-p", "no:cacheprovider"], [Ours()])
"""


def test_only_complex_input_fails(python):
    pytest.importorskip("scipy", "1.15", reason="older tests call what it has since dropped")
    lines = python(RUN, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1").splitlines()
    outcomes = [line.partition("outcome: ")[2] for line in lines if "outcome: " in line]
    assert outcomes.count("passed") >= 40
    failures = {outcome for outcome in outcomes if outcome != "passed"}
    assert all(each.startswith("TypeError") and "complex" in each for each in failures), failures
