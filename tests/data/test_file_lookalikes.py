"""Each rule for untidy files, from both sides: the fault is caught, and what only resembles it is read as it is."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import assert_close, assert_same_fit

from linmod import DataError, lm, scan


@pytest.fixture
def clean():
    random = np.random.default_rng(1)
    x, y = random.uniform(1, 90, (2, 40)).round(2)
    return pd.DataFrame({"g": random.choice(["north", "New York", "south"], 40), "x": x, "y": y})


@pytest.fixture(params=[None, 7], ids=["whole", "streamed"])
def saved(request, tmp_path):
    def save(content, **options):
        (tmp_path / "data.txt").write_bytes(content.encode())
        return scan(tmp_path / "data.txt", batch_rows=request.param, **options)

    return save


def text(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def sums(frame, label="Total"):
    return f"{label},{frame.x.sum():.2f},{frame.y.sum():.2f}\n"


def means(frame):
    return f"Average,{frame.x.mean():.3f},{frame.y.mean():.3f}\n"


FEET = {
    "above notes": lambda f: sums(f) + ",,\nSource: the census,,\nProvisional,,\n",
    "beside an average": lambda f: f"United States,{f.x.mean():.2f},{f.y.sum():.0f}\n",
    "with a longer label": lambda f: f"All regions,{f.x.mean():.3f},{f.y.mean():.3f}\n",
}


@pytest.mark.parametrize("kind", FEET)
def test_totals_at_the_foot(clean, saved, kind):
    content = text(clean) + FEET[kind](clean)
    with pytest.raises(DataError, match="totals='last'"):
        lm("y ~ x", saved(content))
    assert_same_fit(lm("y ~ x", saved(content, totals="last"), missing="raise"), lm("y ~ x", clean))


@pytest.mark.parametrize("totals", [None, "last"])
@pytest.mark.parametrize("first, second", [(sums, means), (means, sums)])
def test_two_rows_of_summaries(clean, saved, first, second, totals):
    data = saved(text(clean) + first(clean) + second(clean), totals=totals)
    with pytest.raises(DataError, match="row 41.*subset="):
        lm("y ~ x", data)
    assert_same_fit(lm("y ~ x", data, subset="!(g %in% c('Total', 'Average'))"), lm("y ~ x", clean))


def test_unlabelled_totals_above_a_note(clean, saved):
    with pytest.raises(DataError, match="row 41.*holds the sums"):
        lm("y ~ x", saved(text(clean) + sums(clean, "") + "Source: the census,,\n"))


def test_leaving_out_a_note_loses_no_observation(clean, saved):
    assert_same_fit(lm("y ~ x", saved(text(clean) + "Source: the census,,\n", totals="last")), lm("y ~ x", clean))


def test_small_signed_numbers_may_add_up_by_chance(saved):
    frame = pd.DataFrame({"g": list("ab" * 6), "y": [0, 1, -1, 2, 1, -2, 0, 1, -1, 0, 0, 1]})
    assert_same_fit(lm("y ~ g", saved(text(frame))), lm("y ~ g", frame))


def test_a_firm_named_total_near_the_foot(clean, saved):
    frame = clean.assign(g=clean.g.where(clean.index != 37, "Total"))
    assert_same_fit(lm("y ~ x", saved(text(frame))), lm("y ~ x", clean))


@pytest.mark.parametrize("place", [0, 2, 3])
def test_ditto_marks_swallow_no_rows(clean, saved, place):
    noted = clean.copy()
    noted.insert(place, "note", np.where(clean.index.isin([3, 4]), "ditto", "ok"))
    content = text(noted).replace("ditto", '"')
    with pytest.raises(DataError, match="quote="):
        lm("y ~ x", saved(content))
    assert_same_fit(lm("y ~ x", saved(content, quote="")), lm("y ~ x", clean))


def with_row_names(frame, separator):
    return text(frame.set_axis([f"car{row}" for row in frame.index]), sep=separator, index=True, index_label=False)


READABLE = {
    "an address over two lines": lambda f: text(f[["y"]].assign(at="Flat 2, High St\nSpringfield, 12345", x=f.x)),
    "quotes after backslashes": lambda f: text(f.assign(note='say "hi", ok'), doublequote=False, escapechar="\\"),
    "JSON in a cell": lambda f: text(f.assign(note='{"a": "b\\"c", "d": 1}')),
    "a folder in quotes": lambda f: text(f.assign(note="C:\\", more="a,b"), quoting=2),
    "row names without quotes": lambda f: with_row_names(f, "|"),
    "a matrix with row names": lambda f: with_row_names(f[["x", "y"]], " "),
    "NumPy's header": lambda f: "# " + f[["x", "y"]].assign(k=1).to_string(index=False),
    "aligned, with ids and two words in each name": lambda f: f.assign(id=f.index, name="Ann Lee")[
        ["id", "y", "x", "name"]
    ].to_string(index=False),
    "codes with points beside decimal commas": lambda f: text(f.assign(code="1.1"), sep=";", decimal=","),
}


@pytest.mark.parametrize("kind", READABLE)
def test_gives_the_clean_fit(clean, saved, kind):
    assert_same_fit(lm("y ~ x", saved(READABLE[kind](clean)), missing="raise"), lm("y ~ x", clean))


@pytest.mark.parametrize("header, row", [("id y x at", "{0} {2} {3} 2020-01-05 10:00"), ("y\tx", "{3}\t{2}\t{0}")])
def test_an_extra_cell_that_is_no_row_name_shifts_no_column(clean, saved, header, row):
    with pytest.raises(DataError, match="does not fit"):
        lm("y ~ x", saved("\n".join([header, *(row.format(*cells) for cells in clean.itertuples())])))


@pytest.mark.parametrize("kind", ["decimal commas", " ", "\t"])
def test_a_file_of_one_column(clean, saved, kind):
    if kind == "decimal commas":
        data = saved(text(clean[["y"]], sep=";", decimal=","))
    else:
        data = saved('"y"\n' + "".join(f'"{row}"{kind}{y}\n' for row, y in enumerate(clean.y, 1)))
    model = lm("y ~ 1", clean)
    assert_same_fit(lm("y ~ 1", data), model)
    assert_close(model.predict(data), model.predict(clean))


@pytest.mark.parametrize("name", ["sales_per_day", "patient_days"])
def test_amounts_that_are_named_after_days(clean, saved, name):
    frame = clean.assign(**{name: 30_000 + 500 * clean.index})
    assert_same_fit(lm(f"y ~ {name}", saved(text(frame))), lm(f"y ~ {name}", frame))


def test_hexadecimal_codes_are_labels(clean, saved):
    frame = clean.assign(g=np.resize(["0x1A", "0x2B", "0xFF"], 40))
    assert_same_fit(lm("y ~ g", saved(text(frame))), lm("y ~ g", frame))


@pytest.mark.parametrize("layout", ["{:%a %d %b %Y}", "{:%A, %B %d, %Y}", "{:%d. %m. %Y}", "{0:%Y}年{0:%m}月{0:%d}日"])
def test_long_dates(clean, saved, layout):
    frame = clean.assign(day=pd.date_range("2020-01-05", periods=40, freq="9D"))
    assert_same_fit(lm("y ~ day", saved(text(frame.assign(day=frame.day.map(layout.format))))), lm("y ~ day", frame))


def test_a_note_merged_across_a_sheet(clean, tmp_path):
    book = openpyxl.Workbook()
    for row in [list(clean), *clean.to_numpy().tolist(), ["Source: the census"]]:
        book.active.append(row)
    book.active.merge_cells("A42:C42")
    book.save(tmp_path / "data.xlsx")
    assert_close(lm("y ~ x", tmp_path / "data.xlsx").coef, lm("y ~ x", clean).coef)


def test_a_folder_for_north_america(clean, tmp_path):
    frame = clean.assign(g=np.resize(["NA", "EU", "AS"], 40))
    frame.to_parquet(tmp_path / "sales", partition_cols=["g"])
    assert_close(lm("y ~ x + g", tmp_path / "sales").coef, lm("y ~ x + g", frame).coef)


def test_a_labelled_row_of_rounded_averages_is_refused(tmp_path):
    path, rows = tmp_path / "data.csv", "name,x,y\na,1.13,2.41\nb,2.27,3.96\nc,3.52,4.18\nd,4.05,6.77\n"
    path.write_text(f"{rows}Average,2.7,4.3\n")  # the means are 2.7425 and 4.33
    with pytest.raises(DataError, match="is labelled 'Average'"):
        lm("y ~ x", path)
    path.write_text(f"{rows}Average,2.7,5.1\n")
    assert lm("y ~ x", path).nobs == 5
