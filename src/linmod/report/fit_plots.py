"""The data with the fitted lines, curves, cell means or surface."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns import Column, Labels, label_text
from linmod.design.levels import Factor
from linmod.design.names import columns_in
from linmod.display.canvas import COLOURS, DASHES, MARKERS, axes_or_new, literal, new_figure
from linmod.display.numbers import percent
from linmod.errors import LinmodError, check_choice
from linmod.fit import Batch
from linmod.inference.distributions import check_level
from linmod.inference.inference import Inference
from linmod.inference.prediction import Predictor
from linmod.inference.settings import (
    At,
    Names,
    Profile,
    Settings,
    combinations,
    describe_setting,
    observe_grid,
    profile,
    read_settings,
    variable_names,
)
from linmod.report.thinning import MOST_POINTS, Points, point_style, thin

_MOST_LINES = 24
_MOST_TICKS = 40


@dataclass(frozen=True)
class _Scene:
    inference: Inference
    settings: Settings
    across: list[str]
    groups: list[str]
    level: float

    def predictions(self, interval: str | None) -> Floats:
        """By group, by grid point, and with an interval by fit, stderr, lower and upper."""
        design = self.inference.fit.design
        observed = observe_grid(design, self.settings, combinations(self.settings, self.groups + self.across))
        values = Predictor(self.inference, interval, self.level)(design.rows(observed), observed)
        return values.reshape(-1, *(len(self.settings[name]) for name in self.across), *values.shape[1:])

    def points(self) -> Points:
        """The response, each variable across, and the group; a level is given by its position."""
        settings, names, across = self.settings, self.across + self.groups, self.across

        def values(batch: Batch) -> Floats:
            placed = {name: batch.observed.used(_place(batch, name, settings[name], name in across)) for name in names}
            group = np.zeros(len(batch.rows))
            for name in names[len(across) :]:
                group = group * len(settings[name]) + placed[name]
            return np.array([batch.observed.response, *(placed[name] for name in across), group]).T

        return thin(self.inference.fit.sample, values)

    def group_labels(self) -> list[str]:
        positions = combinations(self.settings, self.groups)
        count = max(map(len, positions.values()), default=1)
        return [
            ", ".join(describe_setting(self.settings[g], positions[g][n]) for g in self.groups) for n in range(count)
        ]

    def title(self) -> str:
        fit = self.inference.fit
        others = [name for name in fit.design.predictors if name not in self.across + self.groups]
        held = ", ".join(f"{name} = {describe_setting(self.settings[name], 0)}" for name in others)
        lines = [str(fit.design.formula.text), held and f"at {held}", self.inference.note]
        lines.append(f"about {MOST_POINTS:,} of {fit.nobs:,} rows shown" * (fit.nobs > MOST_POINTS))
        return literal("\n".join(textwrap.fill(line, 75, max_lines=2) for line in lines if line))


def _place(batch: Batch, name: str, setting: Column, is_across: bool) -> Floats:
    block = batch.observed.block
    if isinstance(setting, Labels):
        own = block.labels(name)
        places = Factor(tuple(setting.levels[code] for code in setting.codes), "").places(own.levels)
        return own.mapped(np.where(places < 0, np.nan, places).tolist(), np.nan)
    values = np.asarray(block.column(name))
    return values if is_across else np.abs(values[:, None] - setting).argmin(axis=1).astype(float)


def plot_fit(inference: Inference, x: Names, by: Names, interval: str | None, at: At, level: float, ax: Any) -> Any:
    check_choice("interval", interval, ("confidence", "prediction", "both", None))
    check_level(level)
    design = inference.fit.design
    if not design.predictors:
        raise LinmodError("The model has no variable to plot against. See plot_diagnostics() for its residuals.")
    if interval in ("prediction", "both") and design.recipe.weights is not None:
        raise LinmodError("A weighted fit has no one prediction band. Use interval='confidence', or predict(weights=).")
    profiles, fixed = profile(inference.fit, design.predictors), read_settings(design, at)
    across, groups = _choose(inference, profiles, variable_names(design, x), by, fixed)
    settings = {name: _setting(found, name in across, name in groups, len(across)) for name, found in profiles.items()}
    scene = _Scene(inference, settings | fixed, across, groups, level)
    if len(scene.group_labels()) > _MOST_LINES:
        raise LinmodError(f"by= gives over {_MOST_LINES} lines. Choose some levels with at={{{groups[0]!r}: [...]}}.")
    if len(across) == 2:
        return _draw_surface(scene, ax or new_figure().add_subplot(projection="3d"))
    return _draw_lines(scene, interval, axes_or_new(ax))


def _choose(
    inference: Inference, profiles: dict[str, Profile], across: list[str], by: Names, fixed: Settings
) -> tuple[list[str], list[str]]:
    """Across, the first continuous variable or else the largest factor; for lines, a factor that it interacts with."""
    design, groups = inference.fit.design, variable_names(inference.fit.design, by)
    free = [name for name in profiles if name not in groups and name not in fixed] or list(profiles)
    discrete = {name: len(found.grid) for name, found in profiles.items() if found.moments is None or found.is_binary}
    across = across or [
        next((name for name in free if name not in discrete), None) or max(free, key=discrete.__getitem__)
    ]
    if len(across) > 2 or set(across) & set(groups) or (len(across) == 2 and any(profiles[n].seen for n in across)):
        raise LinmodError("x is one variable, or two numeric ones for a surface; by names other variables.")
    varied = [name for name, values in fixed.items() if len(values) > 1 and name not in across + groups]
    if by is not None or varied or len(across) == 2:
        return across, groups + varied
    formula, env = design.formula, design.recipe.env
    terms = [{name for v in term for name in columns_in(formula.variables[v], env)} for term in formula.terms]
    partners = [name for name in free if name not in across and any({name, *across} <= term for term in terms)]
    factors = [name for name in partners + free if name not in across and discrete.get(name, 99) <= len(COLOURS)]
    interacting = [name for name in factors if name in partners] or [name for name in partners if name not in discrete]
    return across, (interacting or factors)[:1]


def _setting(found: Profile, is_across: bool, is_group: bool, dimensions: int) -> Column:
    moments = found.moments
    if moments is None:
        assert found.seen is not None
        commonest = found.levels.index(found.seen.levels[found.seen.mass.argmax()])
        return found.grid if is_across or is_group else found.grid[np.array([commonest])]
    if is_across:
        return np.linspace(moments.lowest, moments.highest, 200 if dimensions == 1 else 25)
    if is_group:
        spread = (moments.mean + moments.sd * np.array([-1, 0, 1])).clip(moments.lowest, moments.highest)
        return found.grid if found.is_binary else spread
    return np.array([moments.mean])


def _draw_lines(scene: _Scene, interval: str | None, ax: Any) -> Any:
    (name,), points, labels = scene.across, scene.points().values, scene.group_labels()
    setting = scene.settings[name]
    kinds = [] if interval is None else ["confidence", "prediction"] if interval == "both" else [interval]
    fitted, bands = scene.predictions(None), {kind: scene.predictions(kind) for kind in kinds}
    jitter, handles = np.random.default_rng(0), []
    for number, label in enumerate(labels):
        colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
        style = {
            "color": colour,
            "linestyle": DASHES[(number + number // len(COLOURS)) % len(DASHES)],
            "label": literal(label or "Fit"),
        }
        y, x, _ = points[points[:, 2] == number].T
        grid: Any = setting
        if isinstance(setting, Labels):
            dodge = 0.4 * (number - (len(labels) - 1) / 2) / len(labels)
            grid, x = np.arange(len(setting)) + dodge, x + dodge + jitter.uniform(-0.12, 0.12, len(x)) / len(labels)
            style |= {"marker": marker, "linestyle": style["linestyle"] if scene.groups else "none"}
        ax.scatter(
            x,
            y,
            color=colour if scene.groups else "#777777",
            marker=marker,
            **point_style(len(points) * (1 + 9 * isinstance(setting, Labels)) if len(points) >= 30 else 0),
        )
        handles += ax.plot(grid, fitted[number], linewidth=2, zorder=3, **style)
        for kind, band in bands.items():
            _, _, lower, upper = band[number].T
            if isinstance(setting, Labels):
                ax.errorbar(
                    grid,
                    fitted[number],
                    [fitted[number] - lower, upper - fitted[number]],
                    fmt="none",
                    color=colour,
                    capsize=4,
                    zorder=3,
                    linewidth=2 if kind == "confidence" else 0.8,
                )
            else:
                ax.fill_between(
                    grid, lower, upper, color=colour, alpha=0.25 if kind == "confidence" else 0.1, linewidth=0
                )
    for kind in kinds:
        text, is_mean = f"{percent(scene.level)} {kind}", kind == "confidence"
        if isinstance(setting, Labels):
            handles += ax.plot(
                [], [], "|", color="#555555", markersize=12, markeredgewidth=2 if is_mean else 0.8, label=text
            )
        else:
            handles.append(
                ax.fill_between([], [], color="#555555", alpha=0.3 if is_mean else 0.12, linewidth=0, label=text)
            )
    if isinstance(setting, Labels):
        ticks = range(0, len(setting), -(-len(setting) // _MOST_TICKS))
        texts = [literal(label_text(setting.levels[setting.codes[tick]])) for tick in ticks]
        ax.set_xticks(ticks, texts, rotation=0 if sum(map(len, texts)) < 60 else 90)
    ax.legend(
        handles=handles, title=literal(", ".join(scene.groups)) or None, fontsize="small", ncols=1 + len(handles) // 13
    )
    ax.set(xlabel=literal(name), ylabel=literal(scene.inference.fit.design.formula.response.text))
    ax.set_title(scene.title(), fontsize="medium")
    return ax.figure


def _draw_surface(scene: _Scene, ax: Any) -> Any:
    if ax.name != "3d":
        raise LinmodError("A surface needs 3-D axes: figure.add_subplot(projection='3d').")
    grid, points = np.meshgrid(*(scene.settings[name] for name in scene.across), indexing="ij"), scene.points().values
    for number, (label, surface) in enumerate(zip(scene.group_labels(), scene.predictions(None))):
        colour = COLOURS[number % len(COLOURS)]
        ax.plot_surface(
            *grid,
            surface,
            color=colour,
            alpha=0.35,
            edgecolor=colour,
            linewidth=0.2,
            shade=False,
            label=literal(label or "Fit"),
        )
        z, x, y, _ = points[points[:, 3] == number].T
        ax.scatter(x, y, z, color=colour if scene.groups else "#444444", depthshade=False, **point_style(len(points)))
    ax.set(
        xlabel=literal(scene.across[0]),
        ylabel=literal(scene.across[1]),
        zlabel=literal(scene.inference.fit.design.formula.response.text),
    )
    ax.locator_params(nbins=5)
    ax.view_init(20, -125)
    ax.set_box_aspect(None, zoom=0.92)
    ax.legend(title=literal(", ".join(scene.groups)) or None, fontsize="small")
    ax.set_title(scene.title(), fontsize="medium")
    return ax.figure
