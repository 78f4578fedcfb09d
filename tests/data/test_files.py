"""Files as people save them give the clean table's fit, or an error that names the cause."""

import gzip
import os

import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_same_fit, sample_frame

from linmod import DataError, LinmodError, lm, scan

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
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_text_gives_the_clean_fit(clean, saved, kind):
    model, expected = lm(FORMULA, saved(UNTIDY[kind](clean)), missing="raise"), lm(FORMULA, clean)
    assert_same_fit(model, expected)
    assert model.fitted.index.tolist() == clean.index.tolist()


def grouped(frame, mark):
    return frame.assign(y=[f"{value:_}".replace(".", ",").replace("_", mark) for value in frame.y])


NEEDS_OPTION = {
    "decimal comma": (lambda f: text(f, sep=";", decimal=","), "decimal=", {"decimal": ","}),
    "thousands commas": (lambda f: text(f.assign(y=f.y.map("{:,}".format))), "thousands=", {"thousands": ","}),
    "thousands points": (lambda f: text(grouped(f, "."), decimal=","), "decimal=", {"decimal": ",", "thousands": "."}),
    "thousands spaces": (
        lambda f: text(grouped(f, "\xa0"), decimal=","),
        "decimal=",
        {"decimal": ",", "thousands": " "},
    ),
    "cp1252": (lambda f: text(f).encode("cp1252"), "encoding=", {"encoding": "cp1252"}),
    "utf-16": (lambda f: text(f, sep="\t").encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
    "utf-16-le": (lambda f: text(f.assign(h="a")).encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}),
    "day first": (lambda f: text(f, date_format="%d/%m/%Y"), "date_format=", {"date_format": "%d/%m/%Y"}),
    "short year": (lambda f: text(f, date_format="%m/%d/%y"), "date_format=", {"date_format": "%m/%d/%y"}),
}


@pytest.mark.parametrize("kind", NEEDS_OPTION)
def test_an_ambiguous_file_names_the_option_that_reads_it(clean, saved, kind):
    write, hint, options = NEEDS_OPTION[kind]
    with pytest.raises(DataError, match=hint):
        lm(FORMULA, saved(write(clean)))
    assert_same_fit(lm(FORMULA, saved(write(clean), **options)), lm(FORMULA, clean))


def test_dates_of_digits_only(clean, saved):
    data = saved(text(clean, date_format="%Y%m%d"), date_format="%Y%m%d")
    assert_same_fit(lm(FORMULA, data), lm(FORMULA, clean))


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
    "names in capitals": (lambda f: text(f.rename(columns=str.upper)), "Did you mean 'Y'"),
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
    assert_same_fit(lm(FORMULA, saved(packed, "data.csv.gz")), lm(FORMULA, clean))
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
    assert_same_fit(lm(FORMULA, saved(clean.set_index("day").to_parquet(), "data.parquet")), lm(FORMULA, clean))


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
        assert_same_fit(lm("y ~ lag(x)", data), lm("y ~ lag(x)", clean))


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


def test_a_lag_across_files_of_other_types_names_the_file(clean, tmp_path):
    clean.to_csv(tmp_path / "1.csv")
    clean.to_parquet(tmp_path / "2.parquet")
    assert_same_fit(lm(FORMULA, tmp_path / "*"), lm(FORMULA, pd.concat([clean, clean])))
    with pytest.raises(DataError, match=r"2\.parquet.*one format"):
        lm("y ~ lag(x)", tmp_path / "*")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(DataError, match="pipe or a device"):
        lm("y ~ x", tmp_path / "pipe.csv")


@pytest.mark.parametrize(
    ("option", "value"),
    [("separator", "::"), ("decimal", ";"), ("thousands", "."), ("encoding", "utf-9"), ("date_format", "%Q"),
     ("missing_values", "NA"), ("missing_values", [-999]), ("batch_rows", 0)],
)  # fmt: skip
def test_bad_options_are_named(option, value):
    with pytest.raises(LinmodError, match=option):
        scan("data.csv", **{option: value})
