"""`warnings` and `logging` in a graph, against the same code run imperatively."""

import functools
import logging
import warnings

import pytest
from capture.agreement import VECTORS

import hybridize as hz


class Outdated(FutureWarning):
    pass


class Chatty(logging.Logger):
    def trace(self, message, *args):
        if self.isEnabledFor(logging.INFO):
            self._log(logging.INFO, f"trace: {message}", args, stacklevel=2)

    @functools.lru_cache(None)  # noqa: B019
    def warning_once(self, *args, **kwargs):
        self.warning(*args, **kwargs)


LOG = logging.getLogger("reports")
CHATTY = Chatty("chatty")
CHATTY.parent = LOG
ADAPTER = logging.LoggerAdapter(LOG, {"job": 7})


@functools.cache
def warn_once(message):
    warnings.warn(message, stacklevel=2)


def deprecated(n):
    warnings.warn(f"{n} rows", Outdated, stacklevel=2)


def warns(x):
    if x.sum() > 3:
        warnings.warn(f"large: {x.sum():.1f}", stacklevel=1)
    for item in x:
        if item < 0:
            deprecated(len(x))
    warnings.warn(RuntimeWarning("always"), stacklevel=1)
    return x + 1


def filters_its_warnings(x):
    for item in x:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            if item < 0:
                warnings.filterwarnings("ignore", message="large")
            warns(x)
    deprecated(len(x))
    return x + 1


def logs(x):
    LOG.debug("shape %s", x.shape)
    seen = [len(x)]
    for index, item in enumerate(x):
        if item > 0:
            LOG.info("item %d is %.2f, %s %s", index, item, item, seen)
    LOG.log(logging.ERROR, "%(rows)d rows", {"rows": len(x)})
    logging.getLogger("reports.inner").warning(f"sum {x.sum().item()}")
    ADAPTER.warning("adapted %s", x)
    return x + 1


def logs_in_other_ways(x):
    CHATTY.trace("%d rows", len(x))
    if x.sum() > 100:
        CHATTY.warning_once("never")
        warn_once("never")
    if len(x) < 3:
        CHATTY.warning_once("short")
        warn_once(f"{len(x)} is short")
    try:
        raise KeyError("lost")
    except KeyError as error:
        LOG.exception("failed: %s", error, extra={"job": len(x)})
    logging.warning("root")
    return x + 1


def observed(function, caplog, action="always"):
    """All that the calls report."""
    caplog.clear()
    warn_once.cache_clear()
    Chatty.warning_once.cache_clear()
    with warnings.catch_warnings(record=True, action=action) as caught:
        for values in VECTORS * 2:
            function(hz.tensor(values))
    found = [(w.category, str(w.message), w.filename, w.lineno) for w in caught]
    for r in caplog.records:
        found.append((r.name, r.levelno, r.getMessage(), r.pathname, r.lineno))
    return found


@pytest.mark.parametrize("function", [warns, filters_its_warnings, logs, logs_in_other_ways])
def test_reports_follow_the_settings_of_the_moment(function, caplog):
    static = hz.to_static(function)
    for level, action in [("ERROR", "ignore"), ("DEBUG", "always"), ("WARNING", "default")]:
        caplog.set_level(level, "reports")
        CHATTY._cache.clear()
        assert observed(static, caplog, action) == observed(function, caplog, action)
    assert observed(static, caplog)
    assert static.captures == (2 if function is logs_in_other_ways else 1)


def test_a_record_has_its_exception_and_extras(caplog, evaluated):
    with warnings.catch_warnings(action="ignore"):
        hz.to_static(logs_in_other_ways)(hz.ones(4))
    (record,) = (record for record in caplog.records if record.exc_info)
    assert (record.exc_info[0], record.job, record.funcName) == (KeyError, 4, "logs_in_other_ways")


def test_a_warning_that_is_made_an_error():
    def catches(x):
        try:
            deprecated(1)
        except Outdated:
            return -x
        return x

    with warnings.catch_warnings(action="error"):
        with pytest.raises(UserWarning, match="large: 4.0"):
            hz.to_static(warns)(hz.ones(4))
        with pytest.raises(hz.CaptureError, match="would catch it"):
            hz.to_static(catches)(hz.ones(4))


def test_a_message_shows_values_as_they_are_at_its_line(caplog, evaluated):
    history, total = [], hz.zeros(())

    def step(x):
        history.append(1)
        total.add_(x.sum())
        LOG.warning("%s %.0f", history, total)
        history.clear()
        total.add_(1)
        return hz.eager(abs_of)(x)

    def abs_of(x):
        return abs(x)

    hz.to_static(step)(hz.ones(2))
    assert caplog.messages == ["[1] 2"]


def saved_reports(x):
    LOG.info("%d rows, sum %.1f", len(x), x.sum())
    ADAPTER.debug("shape %s", x.shape)
    LOG.info("%(rows)d rows", {"rows": len(x)})
    if x.sum() > 3:
        warnings.warn(f"large: {x.sum():.1f}", RuntimeWarning, stacklevel=1)
        CHATTY.warning_once("said once")
    with warnings.catch_warnings(action="ignore"):
        deprecated(len(x))
    return x + 1


def test_no_message_stops_saving(caplog, tmp_path):
    def function(x):
        LOG.warning("got %s", x.tolist())
        LOG.warning("too few %s %s", len(x))
        return x + 1

    hz.save(function, tmp_path / "model.hz", input_spec=[hz.InputSpec(("n",))])
    hz.load(tmp_path / "model.hz")(hz.ones(3))
    assert caplog.messages == ["got <3 items>", "too few %s %s"]


def test_a_saved_model_reports_too(caplog, tmp_path):
    hz.save(saved_reports, tmp_path / "model.hz", input_spec=[hz.InputSpec(("n",))])
    loaded = hz.load(tmp_path / "model.hz")
    caplog.set_level("DEBUG", "reports")
    CHATTY._cache.clear()
    expected = [row for row in observed(saved_reports, caplog) if row[0] != "chatty"]
    found = observed(loaded, caplog)
    assert [row for row in found if row[0] != "chatty"] == expected
    assert [row[2] for row in found if row[0] == "chatty"] == ["said once"]


@pytest.mark.parametrize(("index", "error"), [(5, IndexError), (1, KeyError)])
def test_of_two_errors_the_earlier_is_raised(index, error):
    @hz.to_static
    def function(x, at):
        return x[at] + {}["missing"]

    with pytest.raises(error):
        function(hz.ones(3), hz.tensor(index))
