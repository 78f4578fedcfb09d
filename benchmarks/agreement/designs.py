"""Small random designs that are awkward on purpose. Each follows from its family, its number and the seed alone."""

import itertools
import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

TERMS = [
    "x", "x + z", "a", "a + x", "a + b", "a*b", "a*x", "a*b + x", "a*x + b + z", "a/x", "a/b", "a*b*c", "(a + b + c)^2",
    "x*z + a", "a + poly(u, 2)", "x + I(x^2) + b", "log(u)*a", "a + ns(u, 3)", "a*b + a*x", "x + z + twice + a",
    "a + level + x", "parent + a + x", "flag*x + b", "a:b", "a:x + z",
]  # fmt: skip
TERMS_FOR_MEANS = [
    "a", "a + x", "a + b", "a*b", "a*x", "a*b + x", "a*x + b + z", "a*b*c", "(a + b + c)^2", "a*x + b*x", "a*log(u)",
    "a*poly(u, 2)", "a*x + I(x^2) + b", "a*b*x", "a + x + z + twice", "a*flag + x", "a*x*z",
]  # fmt: skip
EFFECTS = ["firm", "firm + year", "firm + year", "firm + region^year", "firm + region", "firm + year + b", "firm^c"]


@dataclass
class Design:
    """A model to fit in both programs. `settings` holds whatever else its family needs."""

    data: pd.DataFrame
    terms: str
    settings: dict = field(default_factory=dict)

    @property
    def formula(self):
        """linmod names a coding in the formula, while R is given it as `contrasts=`."""
        text = self.terms
        for name, coding in self.settings.get("codings", {}).items():
            text = re.sub(rf"\b{name}\b", f"C({name}, {coding})", text)
        return f"y ~ {text}"

    @property
    def effects(self):
        """The variables of each absorbed term."""
        return [term.split("^") for term in self.terms.partition(" | ")[2].split(" + ") if term]

    @property
    def weights(self):
        return "w" if "w" in self.data else None


def labels(name, codes):
    return [f"{name}{code:02}" for code in codes]


def factor(rng, name, count, rows):
    """Unequal shares, so that some levels have one row and some cells have none."""
    return pd.Categorical(labels(name, rng.choice(count, rows, p=rng.dirichlet(np.full(count, 3)))), ordered=True)


def number(rng, rows):
    """Centred, far from zero, skewed or whole, and in any units."""
    normal = rng.normal(size=rows)
    shapes = [normal, normal, normal + 100, np.exp(normal), np.exp(3 * normal), rng.integers(1990, 2020, rows)]
    return shapes[rng.integers(len(shapes))] * 10.0 ** rng.choice([0, 0, 0, -3, 4])


def spoiled(rng, data, names):
    """The data in a random order, at times with weights, of which some may be zero, and with missing values."""
    rows = len(data)
    if rng.random() < 0.4:
        data["w"] = rng.lognormal(size=rows) * (rng.random(rows) > rng.choice([0, 0, 0.1]))
    if rng.random() < 0.4:
        for name in names:
            data[name] = data[name].mask(rng.random(rows) < 0.04)
    return data.iloc[rng.permutation(rows)].reset_index(drop=True)


def cross_section(rng, rows):
    data = pd.DataFrame(
        {name: factor(rng, name, rng.integers(2, most + 1), rows) for name, most in zip("abc", (5, 3, 2))}
    )
    data["x"], data["z"], data["u"] = number(rng, rows), number(rng, rows), rng.lognormal(size=rows)
    data["flag"] = rng.integers(2, size=rows)
    codes = pd.factorize(data.a, sort=True)[0]
    data["twice"], data["level"], data["parent"] = 2 * data.x, codes**2, labels("p", codes // 2)
    data["g"], data["h"] = factor(rng, "g", rng.integers(4, 12), rows), factor(rng, "h", 6, rows)
    data["y"] = codes + data.x / data.x.std() + rng.normal(size=rows) * np.sqrt(data.u) + rng.choice([0, 0, 1000])
    return spoiled(rng, data, ["y", "x", "b"])


def with_factors(rng, choices, fewest_rows):
    data = cross_section(rng, rng.integers(fewest_rows, 70))
    terms = str(rng.choice(choices))
    if rng.random() < 0.15:
        terms = f"0 + {terms}"
    if rng.random() < 0.15:
        terms += " + offset(u)"
    coded = [name for name in "ab" if re.search(rf"\b{name}\b", terms) and rng.random() < 0.25]
    return Design(
        data, terms, {"codings": {name: str(rng.choice(["sum", "helmert", "poly", "SAS"])) for name in coded}}
    )


def with_dummies(rng):
    design = with_factors(rng, TERMS, fewest_rows=12)
    design.settings |= {"cluster": "g", "two_ways": ["g", "h"], "lags": int(rng.integers(1, 4))}
    return design


def for_means(rng):
    design = with_factors(rng, TERMS_FOR_MEANS, fewest_rows=25)
    design.settings["by"] = "b" if re.search(r"\bb\b", design.terms) and rng.random() < 0.5 else None
    design.settings["slope"] = next(iter(re.findall(r"\b[xu]\b", design.terms.removesuffix(" + offset(u)"))), None)
    design.settings["adjust"] = str(rng.choice(["tukey", "tukey", "holm", "bonferroni", "sidak", "scheffe", "fdr"]))
    design.settings["vcov"] = str(rng.choice(["classical", "classical", "HC1"]))
    return design


def panel_data(rng, kept_share):
    """Firms in regions over years, with gaps. At times two sets of firms share no year, and so are not connected."""
    firms, years = rng.integers(4, 13), rng.integers(4, 13)
    firm, year = np.divmod(np.flatnonzero(rng.random(firms * years) < kept_share), years)
    rows = len(firm)
    if rng.random() < 0.2:
        year = year + years * (firm % 2)
    data = pd.DataFrame({"firm": labels("f", firm), "year": 2000 + year, "region": labels("r", firm % 3)})
    data["a"], data["b"], data["c"] = (factor(rng, name, count, rows) for name, count in zip("abc", (3, 4, 2)))
    data["x"], data["z"], data["u"] = number(rng, rows), number(rng, rows), rng.lognormal(size=rows)
    data["size"] = rng.normal(size=firms)[firm]
    data["y"] = data["size"] + np.sin(year) + data.x / data.x.std() + rng.normal(size=rows)
    return spoiled(rng, data, ["y", "x"])


def absorbed(rng):
    terms = rng.choice(["x", "x + z", "x + a", "a*x", "x + size", "x + offset(u)", "log(u) + z"])
    settings = {"cluster": str(rng.choice(["firm", "firm", "region", "year", "b"])), "two_ways": ["firm", "year"]}
    return Design(panel_data(rng, rng.uniform(0.35, 1)), f"{terms} | {rng.choice(EFFECTS)}", settings)


def with_lags(rng):
    terms = rng.choice(["x", "lag(x, 1)", "lag(x, 0:2)", "lead(x, 1) + z", "diff(x, 1)", "lag(y, 1) + x", "diff(x, 2)"])
    effects = rng.choice(["", " | firm", " | firm + year"])
    settings = {"panel": "firm", "time": "year", "lags": int(rng.integers(1, 4))}
    return Design(panel_data(rng, rng.uniform(0.7, 1.1)), f"{terms}{effects}", settings)


def with_strata(rng):
    """Units of equal size, as `Error()` requires. Groups may be unequal, blocks incomplete, and covariates vary."""
    sizes = rng.integers(3, 7), rng.integers(2, 5), rng.integers(2, 4)
    block, a, b = np.array(list(itertools.product(*map(range, sizes)))).T
    rows = len(block)
    data = pd.DataFrame({"block": labels("k", block), "a": labels("a", a), "b": labels("b", b), "x": number(rng, rows)})
    data["group"] = labels("g", block % 2)
    data["given"] = labels("t", (a + block) % (sizes[1] + 1))
    data["y"] = rng.normal(size=sizes[0])[block] + rng.normal(size=sizes[:2])[block, a] + a + rng.normal(size=rows)
    balanced = ["a*b + Error(block/a)", "a*b + Error(block)", "a*b + Error(block/(a + b))", "a + b + Error(block/a)"]
    others = ["group*a*b + Error(block/(a*b))", "group*a + Error(block/a)", "given*b + Error(block/a)",
              "given + Error(block + a)", "a + Error(block + b)"]  # fmt: skip
    terms = str(rng.choice(balanced + others))
    has_covariate = rng.random() < 0.3
    settings = {"is_balanced": terms in balanced and not has_covariate}
    return Design(data.iloc[rng.permutation(rows)], f"x + {terms}" if has_covariate else terms, settings)


FAMILIES = {"lm": with_dummies, "absorbed": absorbed, "panel": with_lags, "aov": with_strata, "emmeans": for_means}


def make_design(family, number, seed):
    return FAMILIES[family](np.random.default_rng([seed, list(FAMILIES).index(family), number]))
