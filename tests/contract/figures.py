"""What the figures must show. Each function returns a check of the numbers that a figure was drawn from."""

import numpy as np
from contract import answers, checks
from contract.kinds import LEVELS
from support import assert_close

_TOLERANCE = 1e-6


def _collection(axes, name):
    return next(collection for collection in axes.collections if name in type(collection).__name__)


def _points(axes):
    return np.asarray(_collection(axes, "PathCollection").get_offsets())


def _plotted_means(book, **settings):
    """Absorbed effects are at their average over the rows. With a lagged response, factors are at their modes."""
    if answers.LAGGED_RESPONSE in book.names:
        settings = {factor: book.data[factor].mode()[0] for factor in ["h", "g"]} | settings
    row = answers.marginal(book, **settings)
    row[: len(book.dummies)] = book.w @ book.X[:, : len(book.dummies)] / book.w.sum()
    table = book.assess(row, row @ book.b + answers.mean_offset(book))
    return [table[name][0] for name in ["estimate", "lower", "upper"]]


def _lacks_intervals(book, axes):
    """The average absorbed effect has no standard error under these covariances, and the title must say so."""
    if not book.kind.absorbed or book.covariance not in ("HC2", "HC3", "CR2", "CR3"):
        return False
    assert len(axes.collections) == 1
    assert "no interval" in axes.get_title()
    return True


def band(book):
    def check(figure):
        (axes,) = figure.axes
        x, y = axes.lines[0].get_xydata()[0]
        estimate, *limits = _plotted_means(book, x=x)
        assert_close(y, estimate, _TOLERANCE)
        if not _lacks_intervals(book, axes):
            outline = _collection(axes, "PolyCollection").get_paths()[0].vertices
            edge = outline[outline[:, 0] == x, 1]
            assert_close([edge.min(), edge.max()], limits, _TOLERANCE)

    return check


def error_bars(book):
    def check(figure):
        (axes,) = figure.axes
        expected = np.array([_plotted_means(book, g=level) for level in LEVELS["g"]])
        assert_close(axes.lines[0].get_ydata(), expected[:, 0], _TOLERANCE)
        if not _lacks_intervals(book, axes):
            bars = np.array(_collection(axes, "LineCollection").get_segments())[:, :, 1]
            assert_close(bars, expected[:, 1:], _TOLERANCE)

    return check


def added_variable(book):
    def check(figure):
        axes, place = figure.axes[0], book.columns.index("x")
        others = np.delete(book.X, place, 1)
        for drawn, values in zip(_points(axes).T, [book.X[:, place], book.y]):
            assert_close(np.sort(drawn), np.sort(book.once(book.residuals_on(others, values))), _TOLERANCE)
        assert_close(float(axes.get_title().split()[-1]), book.tidy.stderr["x"], 5e-3)

    return check


def coefficient_intervals(book):
    def check(figure):
        bars = np.array(_collection(figure.axes[0], "LineCollection").get_segments())[:, :, 0]
        names = [name for name in book.estimated if name != "Intercept"]
        assert_close(bars, book.tidy.loc[names, ["lower", "upper"]], _TOLERANCE)

    return check


def residual_panels(book):
    def check(figure):
        fitted = book.once(answers.predicted(book, book.data))
        assert_close(np.sort(_points(figure.axes[0])[:, 0]), np.sort(fitted), _TOLERANCE)
        expected = checks.influence(book)[["leverage", "std_resid"]].to_numpy()
        assert_close(np.sort(_points(figure.axes[3]), axis=0), np.sort(expected, axis=0), _TOLERANCE)

    return check


def half_normal(book):
    """For the model in which a*b takes the place of x:h. The effect of a:b is twice its coefficient."""

    def check(figure):
        terms = {term: names for term, names in book.kind.terms.items() if term != "x:h"}
        factorial = book.with_terms(terms).adding("a", "b", "a:b")
        sizes = abs(2 * factorial.pick(["a", "b", "a:b"]) @ factorial.b)
        drawn = _points(figure.axes[0])[:, 1]
        assert_close([drawn[abs(drawn - size).argmin()] for size in sizes], sizes, _TOLERANCE)

    return check
