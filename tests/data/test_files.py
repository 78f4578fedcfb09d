"""Files as people save them give the clean table's fit, or an error that names the cause."""

import gzip
import os

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import assert_close, assert_same_fit, sample_frame

from linmod import DataError, LinmodError, lm, load, scan

FORMULA = "y ~ x + z + g + day"


@pytest.fixture
def clean():
    frame = sample_frame(40)
    frame["g"] = frame.g.replace({"north": "New York", "south": "Zürich"})
    frame["day"] = pd.Timestamp("2023-01-02") + pd.to_timedelta(11 * frame.k, "D")
    return frame.assign(y=1000 * frame.y)[["y", "x", "z", "g", "day", "h"]]


@pytest.fixture(params=[None, 7], ids=["whole", "streamed"])
def saved(request, tmp_path):
    def save(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return scan(tmp_path / name, batch_rows=request.param, **options)

    return save


def text(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def inserted(frame, line, place=20):
    lines = text(frame).splitlines()
    return "\n".join([*lines[:place], line, *lines[place:]]) + "\n"


def with_cell(frame, name, cell, row=30):
    return frame.assign(**{name: frame[name].astype(object).where(frame.index != row, cell)})


def grouped(frame, mark):
    return frame.assign(y=[f"{value:_}".replace(".", ",").replace("_", mark) for value in frame.y])


def as_r_writes(frame, separator):
    """write.table: quoted text and row names, nothing above those, and a backslash before a quote."""
    rows = [[f'"{name}"' for name in frame]]
    for number, row in enumerate(frame.assign(h='a \\"b\\" c').astype({"day": str}).to_numpy().tolist(), 1):
        rows.append([f'"{number}"', *(f'"{cell}"' if isinstance(cell, str) else repr(cell) for cell in row)])
    return "".join(separator.join(row) + "\n" for row in rows)


def aligned(frame, **options):
    return frame.to_string(float_format=repr_of, **{"index": False} | options)


def repr_of(number):
    return repr(float(number))


UNTIDY = {
    "plain": text,
    "semicolons": lambda f: text(f, sep=";"),
    "tabs": lambda f: text(f, sep="\t"),
    "byte-order mark": lambda f: "\ufeff" + text(f, quoting=1),
    "CRLF": lambda f: text(f, lineterminator="\r\n"),
    "CR": lambda f: text(f, lineterminator="\r"),
    "no final line end": lambda f: text(f).rstrip(),
    "empty line": lambda f: inserted(f, ""),
    "line of spaces": lambda f: inserted(f, "  "),
    "rows of separators": lambda f: inserted(f, ",,,,,") + ",,,,,\n" * 20,
    "titles": lambda f: "Prices, by city\n\nSource:,y\n" + text(f),
    "title over two lines": lambda f: '"Prices\nby city",,,,,\n' + text(f),
    "name over two lines": lambda f: text(f.rename(columns={"h": "held\nover"})),
    "sep line": lambda f: "sep=;\r\n" + text(f, sep=";"),
    "spaces": lambda f: text(f).replace(",", " , "),
    "no-break space": lambda f: text(f).replace("New York", "New\xa0York", 1),
    "minus sign": lambda f: text(f).replace(",-", ",\N{MINUS SIGN}"),
    "trailing separators": lambda f: text(f).replace("\n", ",,\n"),
    "row names": lambda f: text(f, index=True),
    "last cell over two lines": lambda f: text(with_cell(f, "h", "one,\ntwo\n", 39)),
    "month names": lambda f: text(f, date_format="%d %b %Y"),
    "year first": lambda f: text(f, date_format="%Y/%m/%d"),
    "day first": lambda f: text(f, date_format="%d.%m.%Y"),
    "month first, with a clock": lambda f: text(f, date_format="%m/%d/%Y %I:%M %p"),
    "Stata's dates": lambda f: (
        text(f, date_format="%d%b%Y").lower().replace("new york", "New York").replace("zü", "Zü")
    ),
    "SAS's times": lambda f: text(f, date_format="%d%b%Y:%H:%M:%S"),
    "decimal comma": lambda f: text(f, sep=";", decimal=","),
    "thousands commas": lambda f: text(f.assign(y=f.y.map("{:,}".format))),
    "thousands points": lambda f: text(grouped(f, "."), decimal=","),
    "thousands spaces": lambda f: text(grouped(f, "\xa0"), decimal=","),
    "full-width digits": lambda f: text(f.assign(x=f.x.map(repr_of).str.replace("1", "１"))),
    "names in capitals": lambda f: text(f.rename(columns=str.upper)),
    "trailing separator below the header only": lambda f: text(f).replace("\n", ",\n").replace(",\n", "\n", 1),
    "R's write.table": lambda f: as_r_writes(f, " "),
    "R's write.table with tabs": lambda f: as_r_writes(f, "\t"),
    "aligned columns": aligned,
    "aligned columns with row numbers": lambda f: aligned(f, index=True),
    "aligned columns with times": lambda f: aligned(f.assign(day=f.day.dt.strftime("%Y-%m-%d %H:%M"))),
    "runs of blanks": lambda f: text(f, sep="|", quoting=2).replace("|", " \t "),
    "a very long cell": lambda f: text(with_cell(f, "h", "word, " * 40_000, 0)),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_text_gives_the_clean_fit(clean, saved, kind):
    model, expected = lm(FORMULA, saved(UNTIDY[kind](clean)), missing="raise"), lm(FORMULA, clean)
    assert_same_fit(model, expected)
    assert model.fitted.index.tolist() == clean.index.tolist()


def first_of_month(frame):
    return frame.assign(day=frame.day.dt.to_period("M").dt.start_time)


def whole_thousands(frame):
    return frame.assign(y=(frame.y / 10).round(), x=frame.x.round(), z=frame.z.round())


def with_marks(frame, mark):
    return frame.astype({"x": int, "z": int}).assign(y=[f"{value:_.0f}".replace("_", mark) for value in frame.y])


NEEDS_OPTION = {
    "cp1252": (None, lambda f: text(f).encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (None, lambda f: text(f, sep="\t").encode("utf-16"), {"encoding": "utf-16"}),
    "utf-16-le": (None, lambda f: text(f.assign(h="a")).encode("utf-16-le"), {"encoding": "utf-16-le"}),
    "short year": (None, lambda f: text(f, date_format="%m/%d/%y"), {"date_format": "%m/%d/%y"}),
    "digits only": (None, lambda f: text(f, date_format="%Y%m%d"), {"date_format": "%Y%m%d"}),
    "day or month first": (first_of_month, lambda f: text(f, date_format="%d/%m/%Y"), {"date_format": "%d/%m/%Y"}),
    "serial dates": (
        None,
        lambda f: text(f.assign(day=(f.day - pd.Timestamp("1899-12-30")).dt.days)),
        {"types": {"day": "serial date"}},
    ),
    "point or thousands": (whole_thousands, lambda f: text(with_marks(f, "."), sep=";"), {"thousands": "."}),
    "point or thousands, with tabs": (
        whole_thousands,
        lambda f: text(with_marks(f, "."), sep="\t"),
        {"thousands": "."},
    ),
    "comma or thousands": (whole_thousands, lambda f: text(with_marks(f, ",")), {"thousands": ","}),
    "stray quote": (
        None,
        lambda f: text(f.assign(h="ok")).replace("ok", '"5 inch', 1).replace("ok", 'a 12"', 1),
        {"quote": ""},
    ),
    "totals, labelled": (None, lambda f: text(f) + f"{f.y.sum()},,,Total,,\n", {"totals": "last"}),
    "totals, unlabelled": (
        None,
        lambda f: text(f) + f"{f.y.sum():.1f},{f.x.sum():.2f},,,,\n,,,,,\n",
        {"totals": "last"},
    ),
    "totals first": (None, lambda f: inserted(f, f"{f.y.sum()},{f.x.sum()},{f.z.sum()},All,,", 1), {"totals": "first"}),
    "means last": (None, lambda f: text(f) + f"{f.y.mean()},{f.x.mean()},0,Average,2023-01-01,\n", {"totals": "last"}),
}


@pytest.mark.parametrize("kind", NEEDS_OPTION)
def test_an_ambiguous_file_names_the_option_that_reads_it(clean, saved, kind):
    prepare, write, options = NEEDS_OPTION[kind]
    frame = prepare(clean) if prepare else clean
    with pytest.raises(DataError, match=f"{next(iter(options))}="):
        lm(FORMULA, saved(write(frame)))
    assert_same_fit(lm(FORMULA, saved(write(frame), **options)), lm(FORMULA, frame))


def test_a_row_of_totals_that_subset_leaves_out_is_no_error(clean, saved):
    data = saved(text(clean) + f"{clean.y.sum()},{clean.x.sum()},0,Total,,\n")
    assert_same_fit(lm("y ~ x", data, subset="g != 'Total'"), lm("y ~ x", clean))


def test_what_only_resembles_totals_is_data(clean, saved):
    by_sex = clean.assign(g=np.resize(["Men", "Total"], 40), x=[1, *2 ** np.arange(39)])
    assert_same_fit(lm("y ~ x + g", saved(text(by_sex))), lm("y ~ x + g", by_sex))


@pytest.mark.parametrize("name", ["y", "g", "day"])
@pytest.mark.parametrize("mark", ["", "NA", " NA ", "#N/A", "#DIV/0!"])
def test_a_missing_cell_drops_its_row_and_says_so(clean, saved, name, mark):
    data = saved(text(with_cell(clean, name, mark)))
    assert_same_fit(lm(FORMULA, data), lm(FORMULA, clean.drop(30)))
    with pytest.raises(DataError, match=rf"{name} in 1 \(row 30"):
        lm(FORMULA, data, missing="raise")


@pytest.mark.parametrize("line", ["NA,NA,NA,NA,NA,NA", ",,,west,,"])
def test_a_row_with_anything_in_it_is_not_empty(clean, saved, line):
    with pytest.raises(DataError, match="missing in 1 row"):
        lm("y ~ x", saved(inserted(clean, line)), missing="raise")


def test_a_lone_column_keeps_its_missing_rows(clean, saved):
    model, new = lm("y ~ x", clean), pd.DataFrame({"x": [1, None, 3]})
    assert_close(model.predict(saved(text(new))), model.predict(new))


def test_unnamed_columns_are_not_predictors(clean, saved):
    assert_same_fit(lm("y ~ .", saved(text(clean, index=True).replace("\n", ",,\n"))), lm("y ~ .", clean))


def test_truth_values_and_long_identifiers(clean, saved):
    frame = clean.assign(flag=clean.z > 0, code=2**60 + clean.index % 3)
    formula = "y ~ flag + C(code)"
    assert_same_fit(lm(formula, saved(text(frame).replace("True", "TRUE"))), lm(formula, frame))


REFUSED = {
    "word among numbers": (lambda f: text(with_cell(f, "x", "about 3")), "about 3"),
    "word among dates": (lambda f: text(with_cell(f, "day", "soon")), "'day'.*holds dates"),
    "long row": (lambda f: inserted(f, "1,2,5,3,west,2023-01-01,no"), r"data\.csv.*1,2,5,3"),
    "footnote": (lambda f: text(f) + "Source: survey\n", r"data\.csv.*Source: survey"),
    "unclosed quote": (lambda f: inserted(f, '1,2,3,west,2023-01-01,"no'), r"data\.csv.*never closed"),
    "two columns alike": (lambda f: text(f.rename(columns={"h": "x"})), "two columns named 'x'"),
    "header only": (lambda f: text(f[:0]), "no rows"),
    "header without line end": (lambda f: text(f[:0]).strip(), "no rows"),
    "nothing": (lambda f: "", r"data\.csv is empty"),
    "two names in other cases": (lambda f: text(f.assign(DAY=1).rename(columns={"day": "Day"})), "no column 'day'"),
    "stray quote in the first column": (lambda f: text(f).replace("\n1", '\n"1', 2), "never closed"),
    "a narrower table above": (lambda f: text(f[["y", "x"]][:9]) + "\n" + text(f), "one table from row 1"),
    "a narrower table with the same names": (lambda f: text(f.drop(columns="h")[:9]) + text(f), "does not fit"),
    "clock times": (lambda f: text(f.assign(z="1:30:00")), "holds times.*duration"),
    "a decimal comma among decimal points": (lambda f: text(f.assign(x=np.resize(["1,2", "3"], 40))), "'1,2'"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_faulty_file_is_refused_with_the_cause(clean, saved, kind):
    write, message = REFUSED[kind]
    with pytest.raises(LinmodError, match=message):
        lm(FORMULA, saved(write(clean)))


def test_an_unclosed_quote_early_in_a_long_file(saved):
    with pytest.raises(DataError, match="never closed"):
        lm("y ~ x", saved('y,x,note\n1,2,a\n2,1,"b\n' + "3,5,c\n" * 40_000))


def test_compressed_text(clean, saved):
    packed = gzip.compress(text(clean).encode())
    assert_same_fit(lm(FORMULA, saved(packed, "DATA.CSV.GZ")), lm(FORMULA, clean))
    with pytest.raises(DataError, match=r"data\.csv\.gz.*cut short"):
        lm(FORMULA, saved(packed[:-200], "data.csv.gz"))


def test_a_workbook_with_notes_titles_and_an_offset(clean, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["y is the price"]}).to_excel(book, sheet_name="Notes")
        clean.to_excel(book, sheet_name="Data", startrow=3, startcol=2)
        book.sheets["Data"]["A1"] = "Prices"
    assert_same_fit(lm("y ~ .", tmp_path / "book.xlsx"), lm("y ~ .", clean))


def test_two_sheets_that_both_fit_need_a_choice(clean, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        clean[:20].to_excel(book, sheet_name="Old")
        clean[20:].to_excel(book, sheet_name="New")
    with pytest.raises(DataError, match="'Old', 'New'.*sheet="):
        lm(FORMULA, path)
    with pytest.raises(DataError, match="Did you mean 'New'"):
        lm(FORMULA, scan(path, sheet="new"))
    assert_same_fit(lm(FORMULA, scan(path, sheet="New")), lm(FORMULA, clean[20:]))


def test_a_workbook_with_a_missing_code_and_a_date_typed_as_text(clean, tmp_path):
    typed = with_cell(with_cell(clean, "x", -999, 3), "day", f"{clean.day[30]:%d/%m/%Y}")
    typed.to_excel(tmp_path / "book.xlsx")
    data = scan(tmp_path / "book.xlsx", missing_values=["-999"], date_format="%d/%m/%Y")
    assert_same_fit(lm(FORMULA, data), lm(FORMULA, clean.drop(3)))


def test_parquet_keeps_categoricals(clean, saved):
    frame = clean.assign(
        g=pd.Categorical(clean.g, ["west", "unused", "Zürich", "New York"]),
        dose=pd.Categorical(np.resize([20, 5, 10], len(clean))),
    )
    formula = "y ~ g + dose + h + day"
    assert_same_fit(lm(formula, saved(frame.to_parquet(row_group_size=9), "data.parquet")), lm(formula, frame))


def test_a_parquet_index_is_a_column_only_if_it_has_a_name(clean, saved):
    shuffled = clean.sample(frac=1, random_state=0)
    assert_same_fit(lm("y ~ .", saved(shuffled.to_parquet(), "data.parquet")), lm("y ~ .", clean))
    dated = saved(clean.set_index("day").to_parquet(), "data.parquet")
    for formula in (FORMULA, "y ~ ."):
        assert_same_fit(lm(formula, dated), lm(formula, clean.set_index("day")))


def test_stata_value_labels_and_dates(clean, tmp_path):
    frame = clean.assign(h=pd.Categorical(clean.h, ["yes", "no"]), x=clean.x.where(clean.index != 3))
    frame.to_stata(tmp_path / "data.dta", write_index=False, convert_dates={"day": "td"}, version=118)
    assert_same_fit(lm("y ~ .", tmp_path / "data.dta"), lm("y ~ .", frame))


def test_stata_numbers_with_one_labelled_code(clean, tmp_path):
    path, frame = tmp_path / "data.dta", pd.DataFrame({"y": clean.y, "age": [*range(20, 59), 99]})
    frame.to_stata(path, value_labels={"age": {99: "refused"}})
    with pytest.raises(DataError, match="'refused'.*missing_values"):
        lm("y ~ age", path)
    assert_same_fit(lm("y ~ age", scan(path, missing_values=["refused"])), lm("y ~ age", frame[:-1]))


def test_a_pattern_takes_files_in_numeric_order(clean, tmp_path):
    paths = [tmp_path / f"part{number}.csv" for number in (1, 2, 10, 11)]
    for number, path in enumerate(paths):
        clean[10 * number : 10 * number + 10].to_csv(path, index=False)
    for data in (tmp_path / "part*.csv", paths):
        assert_same_fit(lm("y ~ lag(x)", data, time="row()"), lm("y ~ lag(x)", clean, time="row()"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dta.csv", "Did you mean 'data.csv'"),
        ("*.parquet", "No file matches"),
        ("", "folder"),
        ("a.pdf", "by its name"),
    ],
)
def test_wrong_paths(tmp_path, name, message):
    (tmp_path / "data.csv").touch()
    (tmp_path / "a.pdf").touch()
    with pytest.raises(DataError, match=message):
        lm("y ~ x", tmp_path / name)


def test_files_of_several_formats(clean, tmp_path):
    clean.to_csv(tmp_path / "1.csv")
    clean.to_parquet(tmp_path / "2.parquet")
    clean.rename(columns=str.upper).to_excel(tmp_path / "3.XLSX", engine="openpyxl")
    clean.to_stata(tmp_path / "4.dta", version=118)
    formula = f"{FORMULA} + lag(x) + lag(g) + diff(day)"
    joined = pd.concat([clean] * 4, ignore_index=True)
    assert_same_fit(lm(formula, tmp_path / "*", time="row()"), lm(formula, joined, time="row()"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(DataError, match="pipe or a device"):
        lm("y ~ x", tmp_path / "pipe.csv")


@pytest.mark.parametrize(
    ("option", "value"),
    [("separator", "::"), ("decimal", ";"), ("types", {"x": "colour"}), ("totals", True),
     ("encoding", "utf-9"), ("date_format", "%Q"),
     ("missing_values", "NA"), ("missing_values", [-999]), ("batch_rows", 0)],
)  # fmt: skip
def test_bad_options_are_named(option, value):
    with pytest.raises(LinmodError, match=option):
        scan("data.csv", **{option: value})


CODES = ["1.1", "1.10", "007", "7"] * 10


def test_codes_that_look_like_numbers_stay_apart(clean, saved):
    frame = clean.assign(code=CODES)
    for options in ({"formula": "y ~ C(code)"}, {"formula": "y ~ x", "cluster": "code"}):
        with pytest.raises(DataError, match="both '1.1' and '1.10'.*types="):
            lm(data=saved(text(frame)), **options)
        assert_same_fit(lm(data=saved(text(frame), types={"code": str}), **options), lm(data=frame, **options))
    numbers = frame.astype({"code": float})
    assert_same_fit(lm("y ~ C(code)", saved(text(frame), types={"code": "number"})), lm("y ~ C(code)", numbers))
    assert_same_fit(lm("y ~ code", saved(text(frame))), lm("y ~ code", numbers))


def test_a_whole_number_with_and_without_a_point_is_one_level(clean, saved):
    data = saved(text(clean.assign(code=["1", "1.0", "2", "2.0"] * 10)))
    assert_close(lm("y ~ C(code)", data).fitted, lm("y ~ C(code)", clean.assign(code=[1, 1, 2, 2] * 10)).fitted)


def test_new_data_is_read_with_the_types_of_the_fit(clean, saved):
    model = lm("y ~ C(code)", clean.assign(code=CODES))
    assert_close(model.predict(saved("code\n1.10\n007\n")), model.fitted[1:3])


def test_dates_in_doubt_can_still_be_labels(clean, saved):
    frame = first_of_month(clean)
    assert_close(lm("y ~ C(day)", saved(text(frame, date_format="%d/%m/%Y"))).fitted, lm("y ~ C(day)", frame).fitted)


def test_the_order_of_day_and_month_may_show_only_in_the_last_row(clean, saved):
    frame = with_cell(first_of_month(clean), "day", pd.Timestamp("2023-01-13"), 39).astype({"day": "datetime64[s]"})
    for layout in ("%d/%m/%Y", "%m/%d/%Y"):
        assert_same_fit(lm(FORMULA, saved(text(frame, date_format=layout))), lm(FORMULA, frame))


def test_a_decimal_comma_may_show_only_in_the_last_row(clean, saved):
    frame = with_cell(whole_thousands(clean), "y", 1234.5, 39).astype({"y": float})
    written = with_cell(with_marks(whole_thousands(clean), "."), "y", "1.234,5", 39)
    assert_same_fit(lm(FORMULA, saved(text(written, sep=";"))), lm(FORMULA, frame))


def test_times_with_offsets_keep_their_local_calendar(clean, saved):
    frame = first_of_month(clean).assign(day=lambda d: d.day.dt.tz_localize("Europe/Berlin"))
    for formula in ("y ~ day + month(day)", "y ~ C(day)"):
        assert_same_fit(*(lm(formula, data, subset="day >= '2023-02-01'") for data in (saved(text(frame)), frame)))


@pytest.mark.parametrize(
    ("content", "values"), [("id,x\n1,2\n,\n3,4\n,\n", [2, None, 4]), ("x\n2\n\n4\n\n", [2, None, 4])]
)
def test_an_empty_row_of_new_data_has_its_own_prediction(clean, saved, content, values):
    model = lm("y ~ x", clean)
    assert_close(model.predict(saved(content)), model.predict({"x": values}))


def test_letter_case_does_not_matter_to_options_or_to_later_terms(clean, saved):
    data, options = saved(text(clean.rename(columns=str.title).assign(T=1, K=2))), {"cluster": "g", "env": {"k": 3}}
    model, expected = (lm("y ~ poly(x, k, raw=TRUE)", rows, **options).update(". ~ . + z") for rows in (data, clean))
    assert_same_fit(model, expected)


def test_a_workbooks_cells_keep_their_types(clean, tmp_path):
    frame = clean.assign(code=CODES, wait=pd.to_timedelta(np.arange(40) ** 2, "min"), firm=np.arange(40) // 4)
    with pd.ExcelWriter(path := tmp_path / "book.xlsx", engine="openpyxl") as book:
        frame.set_index(["firm", "code"]).to_excel(book, startrow=2, startcol=1)
        for (cell,) in book.sheets["Sheet1"]["J4:J43"]:
            cell.number_format = "[h]:mm:ss" if cell.value > 0.5 else "h:mm"
    formula = "y ~ C(code) + wait"
    assert_same_fit(*(lm(formula, data, cluster="firm", subset="wait > '5 min'") for data in (path, frame)))


def test_a_pattern_passes_over_what_tools_leave_and_counts_a_file_once(clean, tmp_path):
    clean.to_excel(tmp_path / "book.xlsx")
    (tmp_path / "~$book.xlsx").write_bytes(b"locked")
    (tmp_path / "link.xlsx").symlink_to(tmp_path / "book.xlsx")
    assert_same_fit(lm(FORMULA, [tmp_path / "book.xlsx", tmp_path / "*.xlsx"]), lm(FORMULA, clean))


def test_a_partitioned_folder(clean, tmp_path):
    frame = clean.assign(year=2023 + clean.index % 2, g=clean.g.mask(clean.index == 3))
    frame.to_parquet(folder := tmp_path / "sales [all]", partition_cols=["year", "g"])
    (folder / "_temporary").mkdir()
    (folder / "_SUCCESS").touch()
    frame.to_parquet(folder / "_temporary" / "part.parquet")
    for data in (folder, folder / "**" / "*"):
        assert_same_fit(lm(f"{FORMULA} + year", data), lm(f"{FORMULA} + year", frame))
    (folder / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta Lake"):
        lm(FORMULA, folder)


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_a_labelled_variable_is_a_factor_and_its_codes(clean, tmp_path, suffix):
    frame = clean[["y", "x"]].assign(k=np.resize([1.0, 2, 5], 40), unused=np.resize([1.0, 2], 40))
    labels = {"k": {1: "low", 2: "mid", 5: "high"}, "unused": {1: "same", 2: "same"}}
    write = pyreadstat.write_dta if suffix == ".dta" else pyreadstat.write_sav
    write(frame, str(path := tmp_path / f"data{suffix}"), variable_value_labels=labels)
    model = lm("y ~ k", path)
    assert list(model.coef.index) == ["Intercept", "k[T.mid]", "k[T.high]"]
    assert_close(model.predict({"k": [1, 2, 5]}), frame.groupby("k").y.mean())
    for formula in ("y ~ C(k, ref=5)", "k ~ x", "y ~ as.numeric(k)", "y ~ log(k) + I(k >= 2)", "y ~ C(unused)"):
        assert_close(lm(formula, path).coef, lm(formula, frame).coef)
    assert lm("y ~ x", path, subset="k %in% c(1, 5) & k != 'high'").nobs == 14
    assert_same_fit(lm("y ~ k", scan(path, types={"k": "number"})), lm("y ~ k", frame))
    model.save(tmp_path / "model.json")
    assert_close(load(tmp_path / "model.json").predict({"k": ["mid", 5]}), frame.groupby("k").y.mean()[[2, 5]])


@pytest.mark.parametrize(("unit", "period"), [("ty", "Y"), ("tq", "Q"), ("tm", "M"), ("td", "D"), ("tc", "D")])
def test_statas_units_of_time(clean, tmp_path, unit, period):
    frame = clean[["y"]].assign(t=pd.period_range("1990", periods=40, freq=period).to_timestamp())
    frame.to_stata(path := tmp_path / "data.dta", convert_dates={"t": unit})
    assert_close(lm("y ~ t", path).coef, lm("y ~ year(t)" if unit == "ty" else "y ~ t", frame).coef)


@pytest.mark.parametrize(("suffix", "write"), [(".sav", pyreadstat.write_sav), (".xpt", pyreadstat.write_xport)])
def test_spss_and_sas(clean, tmp_path, suffix, write):
    frame = clean.assign(g=clean.g.str.replace("ü", "u"), x=clean.x.mask(clean.index == 3))
    for days in (frame.day, frame.day.dt.date):
        write(frame.assign(day=days), str(path := tmp_path / f"data{suffix}"))
        assert_same_fit(lm(FORMULA, path, subset="day > '2023-02'"), lm(FORMULA, frame, subset="day > '2023-02'"))


@pytest.mark.parametrize("fault", ["", "empty row", "two lines in a cell", "stray quote"])
def test_the_unwanted_columns_of_a_wide_file(clean, saved, fault):
    frame = clean.assign(**{f"extra{number}": "ok" for number in range(20)})
    frame.loc[5, ["y", "x", "z"]] = np.nan
    content = text(with_cell(frame, "extra9", "one\ntwo")) if fault == "two lines in a cell" else text(frame)
    content = inserted(frame, "," * 25) if fault == "empty row" else content
    if fault == "stray quote":
        with pytest.raises(DataError, match="never closed"):
            lm("y ~ x", saved(content.replace("ok\n", '"5 inch\n', 1).replace("ok\n", 'a 12" single\n', 1)))
    else:
        assert list(lm("y ~ x", saved(content)).fitted.index) == list(frame.dropna().index)
