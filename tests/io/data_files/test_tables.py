import datetime
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from boltzkit.io.data_files import read

CLEAN = """\
kind,length,mass,tame
wren,9.5,1200,yes
owl,35.25,NA,no
wren,NA,1100,yes
barn owl,33.5,3300,NA
owl,36.5,3400,yes
wren,9.75,1250,no
"""
BIRDS = pd.DataFrame(
    {
        "kind": ["wren", "owl", "wren", "barn owl", "owl", "wren"],
        "length": [9.5, 35.25, np.nan, 33.5, 36.5, 9.75],
        "mass": pd.array([1200, None, 1100, 3300, 3400, 1250], "Int64"),
        "tame": ["yes", "no", "yes", np.nan, "yes", "no"],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = re.sub("[^,\n]+", r'"\g<0>"', CLEAN)
FORMS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "quoted decimal commas": QUOTED.replace(".", ","),
    "thousands points": re.sub(r"(\d)(\d{3})", r"\1.\2", GERMAN),
    "thousands commas": re.sub(r"(\d)(\d{3})", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Birds, spring count\n\n" + CLEAN,
    "padded title": "Birds;;;\nMade:;today;;\n;;;\n" + GERMAN,
    "delimiter hint": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("no\n", "no\n\n,,,\n"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": QUOTED.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "question marks": CLEAN.replace("NA", "?"),
    "empty cells": CLEAN.replace("NA", ""),
    "dash among numbers": CLEAN.replace("NA,", "-,"),
    "mixed case": CLEAN.replace("yes", "Yes", 1),
    "from pandas": BIRDS.astype({"mass": float}).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_same_table(load, form):
    assert_frame_equal(load(FORMS[form]), BIRDS)


@pytest.mark.parametrize("title", ["", "|A title\n", "# made by hand, in spring\n"])
def test_no_header(load, title):
    table = load(title + CLEAN.split("\n", 1)[1])
    assert_frame_equal(table, BIRDS.set_axis(list("0123"), axis=1))


def test_a_table_of_text_keeps_its_first_row(load):
    votes = "left,y,n\nright,n,?\nleft,y,y\nright,n,n\nleft,?,y\n"
    assert load(votes).shape == load("party,tax,roads\n" + votes).shape == (5, 3)


def test_a_sparse_first_row_is_no_title(load):
    assert len(load("owl,,,\n" + CLEAN.split("\n", 1)[1])) == 7


@pytest.mark.parametrize(
    ("text", "name", "options", "values", "dtype"),
    [
        ("0,1\n1,0\n", "a.data", {}, [[0, 1], [1, 0]], "int8"),
        ("1,2,3\n4,?,6\n", "a.csv", {}, [[1, 2, 3], [4, np.nan, 6]], "float32"),
        ("  0.1   2\n-30.5  40\n", "a.txt", {}, [[0.1, 2], [-30.5, 40]], "float64"),
        ("1,5;2\n3,25;4\n", "a.csv", {}, [[1.5, 2], [3.25, 4]], "float32"),
        ("R a1 0 1\nR a2 1 1\n", "a.hapt", {"ignore": ["0", 1]}, [[0, 1], [1, 1]], "int8"),
        ("1,-9\n2,300\n", "a.csv", {"missing": ["-9"]}, [[1, np.nan], [2, 300]], "float32"),
        ("5:6\n7:800\n", "a.log", {"delimiter": ":"}, [[5, 6], [7, 800]], "int16"),
        (f"{2**53 + 1}\n1\n", "a.txt", {}, [[2**53 + 1], [1]], "int64"),
    ],
)
def test_bare_numbers_give_an_array(load, text, name, options, values, dtype):
    assert_array_equal(load(text, name, **options), np.array(values, dtype), strict=True)


def test_column_numbers_above_bits_are_a_header(load):
    assert load("0,1,2\n1,0,1\n0,0,1\n").shape == (2, 3)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("007 012 130", None),
        ("AA Aa aa Aa", None),
        (" ".join(f"{day}.11.2007" for day in range(10, 25)), None),
        ("AaBb AABB aabb", None),
        ("A a A", None),
        ("None some - None", None),
        ("1 2 3 4+", None),
        ("Total 1st 2nd", None),
        ("caf\u00e9 cafe\u0301 caf\u00e9", "caf\u00e9 caf\u00e9 caf\u00e9"),
        ("Y y y n", "y y y n"),
        ("MALE male male No no No", "male male male No No No"),
    ],
)
def test_text_columns(load, cells, expected):
    table = load("x,n\n" + "".join(f"{cell},1\n" for cell in cells.split()))
    assert list(table["x"]) == (expected or cells).split()


@pytest.mark.parametrize(
    ("content", "message", "option", "shape"),
    [
        ("a;b\n1.234;x\n2.500;y\n", "'1.234'.*'decimal'", {"decimal": ","}, (2, 2)),
        ("a\tb\n1,234\tx\n2,500\ty\n", "'1,234'.*'decimal'", {"decimal": "."}, (2, 2)),
        ("a;b\n1.5;x\n2,5;y\n", "Line 3 has '2,5'", {"text": ["a"]}, (2, 2)),
        (CLEAN.replace("NA,1100", "<5,1100"), "Line 4 has '<5'", {"missing": ["<5"]}, (6, 4)),
        ("size,7\n1,5\n2,8\n", "Line 1.*'header'", {"header": True}, (2, 2)),
        ("land,2019,2020\nx,1,5\ny,2,8\n", "Line 1.*'header'", {"header": True}, (2, 3)),
        ("0,1\n0.5,0.25\n0.1,0.3\n", "Line 1.*'header'", {"header": True}, (2, 2)),
        ("ACGT\nAGGT\nTCGA\n", "Line 1.*'header'", {"header": False}, (3, 1)),
        ("x\n1,5\n2,5\n", "one column.*'delimiter'", {"delimiter": ";"}, (2, 1)),
        ("1 2\n3 4\n", "one column.*'delimiter'", {"delimiter": "space"}, (2, 2)),
        ("a,b\n1,2,3\n4,5,6\n", "Line 1 has 2.*'skip_rows'", {"skip_rows": 1}, (2, 3)),
        ("a,a\n1,2\n", "named 'a'.*'ignore'", {"ignore": [1]}, (1, 1)),
        ("é,b\n1,2\n".encode("cp1252"), "'encoding'", {"encoding": "cp1252"}, (1, 2)),
        (CLEAN.encode("utf-16"), "'encoding'", {"encoding": "utf-16"}, (6, 4)),
    ],
)
def test_the_named_option_settles_a_doubt(load, content, message, option, shape):
    with pytest.raises(ValueError, match=message):
        load(content)
    assert load(content, **option).shape == shape


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "\nowl,3\n", {}, "Line 9 has 2 cells where most have 4"),
        (CLEAN + "owl,3,4,no,5\n", {}, "Line 8 has 5 cells"),
        ('a,b\n"x\ny",1\nz\nw,2\n', {}, "Line 4 has 1"),
        ("1\n2,3\n4,5\n", {}, "Line 1 has 1"),
        (CLEAN.replace("no", '"no', 1), {}, "Line 3 cannot be split"),
        (CLEAN + "Total,124.5,10250,\n", {}, "Line 8 sums up"),
        ("a\n" + "".join(f"({i}.5)\n" for i in range(12)), {}, "Line 2 .*plain number"),
        ("a,b\n" + "".join(f"{i} mm,1\n" for i in range(12)), {}, "Line 2 .*plain number"),
        (CLEAN, {"name": "table.csv.npy", "missing": [0]}, "text and Excel only"),
        (CLEAN + CLEAN, {}, "Line 8 repeats the header"),
        ("\n\n", {}, "no rows"),
        ("a,b\n", {}, "no rows"),
        (CLEAN, {"ignore": ["size"]}, "'size', which is not a column"),
        (CLEAN, {"ignore": range(4)}, "leaves no column"),
        (CLEAN, {"encoding": "klingon"}, "no text encoding"),
        (CLEAN, {"delimiter": "ab"}, "one character"),
    ],
)
def test_mistakes_are_named(load, content, options, message):
    with pytest.raises(ValueError, match=f"table.csv.*: .*{message}"):
        load(content, **options)


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ("007,2.5,no", ["007", 2.5, "no"]),
        (f"{2**53 + 1}.0,-,no", [2**53 + 1, None, "no"]),
        ('7,2.5,"two\nlines"', [7, 2.5, "two\nlines"]),
        ('\n,,\n7,2.5, "a, b" ,,', [7, 2.5, "a, b"]),
        ("7,2.5", "Line 6002 has 2 cells"),
        ("7,2.5,no,8", "Line 6002 has 4 cells"),
        ('7,2.5,"no\n8,2.5,"no', "Line 6002 cannot be split"),
        ('7,"2,5",no', "Line 6002 has '2,5'"),
    ],
)
def test_oddities_far_below_the_top(load, late, expected):
    text = "n,x,word\n" + "10,1.25,yes\n" * 6000 + late
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            load(text, decimal="." if "2,5" in late else None)
    else:
        table = load(text)
        assert len(table) == 6001
        assert [None if pd.isna(x) else x for x in table.astype(object).iloc[-1]] == expected


def test_a_row_that_shares_a_cell_with_the_header_is_data(load):
    with pytest.raises(ValueError, match="Line 9 has 'size' among the numbers"):
        load(",size\n" + "".join(f"5,{i}\n" for i in range(7)) + "5,size\n")


def test_a_delimiter_of_several_bytes(load):
    table = load('a§b\n1§"x§y"\n', delimiter="§")
    assert table.to_dict("list") == {"a": [1], "b": ["x§y"]}


@pytest.mark.parametrize("units", [",cm,g,", "-,(cm),[g],-", "[text],1/s,10^3,", ",cm,,"])
def test_a_row_of_units_is_skipped_and_named(load, units):
    with pytest.warns(UserWarning, match="Line 2 holds units"):
        assert_frame_equal(load(CLEAN.replace("\n", f"\n{units}\n", 1)), BIRDS)


def test_a_first_row_of_data_is_not_taken_for_units(load):
    assert len(load("eggs,kind\nmany,\n1,owl\n2,wren\n")) == 3
    for row, message in [(",<5,,", "Line 2 has '<5'"), ("jay,lost,fled,", "units or data")]:
        with pytest.raises(ValueError, match=message):
            load(CLEAN.replace("\n", f"\n{row}\n", 1))


def test_a_text_column_has_only_the_gaps_that_are_named(load):
    text = "land,n\nNA,1\n,2\n?,3\n"
    assert load(text, text=["land"])["land"].isna().tolist() == [False, True, False]
    assert load(text, text=["land"], missing="?")["land"].isna().tolist() == [False, True, True]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_excel_as_people_fill_it(tmp_path):
    day = datetime.date(2020, 3, 1)
    rows = [["Counts"], [], [None, "day", "size", "code"], [None, day, 1.234, "007"]]
    path = save_workbook(tmp_path / "a.xlsx", first=[*rows, [None, day, " 2.5 ", "012"]], b=[[1]])
    with pytest.raises(ValueError, match="'sheet' to one of 'first', 'b'"):
        read(path)
    expected = {"day": ["2020-03-01"] * 2, "size": [1.234, 2.5], "code": ["007", "012"]}
    for decimal in (None, "."):
        assert read(path, sheet="first", decimal=decimal).to_dict("list") == expected


def test_an_uncomputed_formula_is_not_a_gap(tmp_path):
    with pytest.raises(ValueError, match="cell B2"):
        read(save_workbook(tmp_path / "a.xlsx", data=[["a", "b"], [1, "=A2+1"]]))


def test_empty_lines_keep_the_quick_parser_and_the_numbers_of_lines(load, monkeypatch):
    assert load('a,b\n1,"x\n\ny"\n\n2,z\n').b.tolist() == ["x\n\ny", "z"]
    monkeypatch.delattr("boltzkit.io.data_files.delimited.grid_of_rows")
    text = "a,b\n1,2\n\n\n3,4\n,\n5,6\n \n"
    assert load(text).to_numpy().tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(ValueError, match="Line 9 repeats the header"):
        load(text + "a,b\n7,8\n")
