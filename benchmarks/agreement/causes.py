"""Why an answer differs from R's. A cause is named only if another calculation gives linmod's number."""

import numpy as np
from exact import ZERO

AGREE = "agree"
UNEXPLAINED = "UNEXPLAINED"
RELATIVE = 1e-7
"""Numbers agree if their first seven digits do."""
NEGLIGIBLE = 1e-12
"""Or if they differ by no more than this share of the answer's largest number, as those that should be zero do."""
THREE_DIGITS = 1e-3
LEVERAGE_ONE = 1e-10
"""A leverage this close to 1 counts as 1."""
LEVERAGE_ERROR = 1e-14
"""The most that rounding should put into a leverage."""
MEAT_ERROR = 1e-15
"""The most that rounding should put into a robust variance, as a share of the classical one."""
TUKEY_ACCURACY = 1e-6
"""R's studentized range is good to about this many decimals."""


def are_close(ours, theirs):
    """For each entry, whether the two agree."""
    largest = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return np.isclose(ours, theirs, RELATIVE, NEGLIGIBLE * largest, equal_nan=True)


def is_same(ours, theirs):
    return isinstance(theirs, np.ndarray) and ours.shape == theirs.shape and are_close(ours, theirs).all()


def cause_of(quantity, ours, in_r, referee):
    """ours: an array, or the text of a refusal. in_r: all R's answers for the design, in the same forms."""
    theirs = in_r[quantity]
    if isinstance(ours, str):
        return cause_of_refusal(ours, theirs)
    if is_same(ours, theirs):
        return AGREE
    for name, answer in in_r.items():
        if name.startswith(f"{quantity} / ") and is_same(ours, answer):
            return name.split(" / ")[1]
    exact = referee.answer(quantity)
    if is_same(ours, exact):
        return f"exact; {why_r_is_not_exact(quantity, ours, in_r, referee)}"
    if quantity in ("HC2", "HC3", "CR2", "CR2 df", "CR3"):
        gaps = np.append(referee.leverage_gaps, 1 - referee.fit.leverage.astype(float))
        if np.allclose(ours, exact, LEVERAGE_ERROR / gaps[gaps > LEVERAGE_ONE].min(), 0, equal_nan=True):
            return "linmod rounds 1 - h, where a leverage h is near 1"
    if quantity in ("CR1", "two-way", "HAC", "DK"):
        allowed = MEAT_ERROR * referee.answer("classical") ** 2
        if (are_close(ours, exact) | (abs(ours**2 - exact**2) < allowed)).all():
            return "linmod rounds a robust variance that is tiny beside the classical one"
    if quantity == "anova 3" and isinstance(theirs, str) and np.isnan(in_r["coefficients"]).any():
        return "car has no type 3 with aliased columns, so not compared"
    return UNEXPLAINED


def cause_of_refusal(ours, theirs):
    if isinstance(theirs, str):
        return "both refuse"
    if "All rows are in one cluster" in ours:
        return "linmod refuses a single cluster"
    if "Use fewer lags" in ours:
        return "linmod refuses as many lags as periods"
    return UNEXPLAINED


def why_r_is_not_exact(quantity, ours, in_r, referee):
    """The referee has confirmed linmod's answer, so this only sorts R's by the first circumstance that applies."""
    theirs = in_r[quantity]
    if isinstance(theirs, str):
        return "R fails"
    if quantity == "anova 2":
        if "Intercept" not in referee.model.coef and (ours.shape != theirs.shape or ours[0] != theirs[0]):
            return "type 2 without an intercept codes each smaller model anew"
        return f"car has {digits(ours, theirs)}" if theirs.shape == ours.shape else "car has other rows"
    if theirs.shape != ours.shape:
        return "a term without its margins has no redundant column"
    if quantity == "adjusted p-values":
        return why_p_values_differ(ours, theirs, referee.design.settings["adjust"])
    if not np.array_equal(referee.model.coef.isna(), np.isnan(in_r["coefficients"])):
        return "R aliases other columns"
    if cause := why_errors_differ(quantity, ours, theirs, referee) or why_fixest_differs(quantity, in_r, referee):
        return cause
    conventions = [answer for name, answer in in_r.items() if name.startswith(f"{quantity} / ")]
    return f"{'estimatr' if quantity.startswith('CR2') else 'R'} has {digits(ours, theirs, *conventions)}"


def why_p_values_differ(ours, theirs, method):
    if not np.array_equal(np.isnan(ours), np.isnan(theirs)):
        return "NaN for what depends on a row of leverage 1"
    if method == "tukey" and np.nanmax(abs(ours - theirs)) < TUKEY_ACCURACY:
        return "ptukey is good to six decimals, and so has few digits of a small p-value"
    if np.isnan(ours).any():
        return "a comparison that is NaN is no part of the family"
    if method == "scheffe" and np.abs(theirs / ours - 1).max() > THREE_DIGITS:
        return "emmeans rounds the contrasts before it finds their rank"
    return f"emmeans has {digits(ours, theirs)}"


def why_errors_differ(quantity, ours, theirs, referee):
    differs = ~are_close(ours, theirs)
    if quantity in ("HC0", "HC1", "HC2", "HC3") and (1 - referee.fit.leverage < ZERO).any():
        return "NaN for what depends on a row of leverage 1, and only for that"
    if quantity == "CR3" and referee.leverage_gaps.min() < LEVERAGE_ONE:
        return "vcovJK mixes up the coefficients if one is aliased without some cluster"
    if quantity == "two-way" and referee.design.effects:
        return "each part of a two-way variance has its own G"
    if quantity == "two-way" and np.isnan(theirs[differs]).any():
        return "the larger one-way variance stands in for a negative one"
    if np.isnan(ours[differs]).any():
        return "NaN for a variance that is zero by construction"
    return None


def why_fixest_differs(quantity, in_r, referee):
    if quantity == "CR1" and referee.design.effects:
        # By its own count fixest may have no degrees of freedom left. It then reports one, and gives NaN.
        if in_r["counts"][1] != referee.model.df_resid or np.isnan(in_r["CR1"]).all():
            return "the exact rank of the effects"
    if quantity in ("HAC", "DK") and "panel" in referee.design.settings:
        sizes = referee.rows.groupby("year").size()
        if len(sizes) <= sizes.index[-1] - sizes.index[0]:
            return "a period with no rows is a gap, which fixest closes"
        if referee.design.settings["lags"] >= len(sizes) - 1:
            return "fixest leaves out the lag from the first period to the last"
        if quantity == "HAC" and sizes.iloc[:-1].min() == referee.rows.firm.nunique() > sizes.iloc[-1]:
            return "fixest depends on the firms' order if only the last period is incomplete"
    return None


def digits(ours, *answers):
    """How good the best of R's answers is."""
    with np.errstate(all="ignore"):
        error = min(np.abs(theirs / ours - 1)[~are_close(ours, theirs)].max() for theirs in answers)
    return "three to seven digits" if error < THREE_DIGITS else "fewer than three digits"
