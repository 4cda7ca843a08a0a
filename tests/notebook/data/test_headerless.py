"""Tables whose label is a column's number. The samples are made up, in the forms of the classic two-class sets."""

import numpy as np
import pandas as pd
import pytest

from advbias.notebook.data.tables import read_table

PLAIN = "6,148,0.5,1\n1,85,4,0\n4,1,2.25,1\n1,89,-0.75,0\n"  # Both 1 and 4 stand in cells, as a name would.
X = [[6, 148, 0.5], [1, 85, 4], [4, 1, 2.25], [1, 89, -0.75]]
Y = [1, -1, 1, -1]
WORDS = PLAIN.replace(",1\n", ",R\n").replace(",0\n", ",M\n")


def each_row(text, change):
    return "".join(change(*line.split(",")) + "\n" for line in text.splitlines())


@pytest.fixture
def read(tmp_path):
    def read(content, label, name="set.csv", **options):
        (tmp_path / name).write_bytes(content.encode())
        return read_table(tmp_path / name, label, **options)

    return read


def test_two_rows_are_two_examples(read):
    table = read("6,148,1\n1,85,0\n", "3", keep=["1", "2"])
    assert (table.X.tolist(), table.y.tolist()) == ([[6, 148], [1, 85]], [1, -1])
    assert table.features == ["column 1", "column 2"] and table.notes == ["Took row 1 for the first sample."]


@pytest.mark.parametrize("options", [{}, {"no_header": True}, {"keep": ["1-2"]}, {"ignore": ["4"]}])
def test_the_features_are_not_guessed(read, options):
    with pytest.raises(ValueError, match=r"no header to say .* `ignore`.* `keep`"):
        read(PLAIN, "4", **options)


def test_an_identifier_issued_class_by_class_is_no_feature(read):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3)), rng.permutation(40) % 2
    content = pd.DataFrame(X).assign(id=50_000 * y + rng.permutation(40) ** 2, y=y).to_csv(header=False, index=False)
    for options in ({}, {"ignore": ["1"]}):
        with pytest.raises(ValueError, match="column 4 looks like an index or an identifier"):
            read(content, "5", **options)
    assert read(content, "5", ignore=["4"]).X.tolist() == X.tolist()


FORMS = {
    "numbers": (PLAIN, "4", {}),
    "words last": (WORDS, "4", {"name": "sonar.all-data"}),
    "words first": (each_row(WORDS, lambda *row: ",".join([row[3], *row[:3]])), "1", {"name": "set.data"}),
    "numbers first": (each_row(PLAIN, lambda *row: ",".join([row[3], *row[:3]])), "1", {"no_header": True}),
    "an id": (each_row(WORDS, lambda *row: ",".join([f"p{row[1]}", row[3], *row[:3]])), "2", {"ignore": ["1"]}),
    "spaces": (PLAIN.replace(",", " "), "4", {"name": "set.dat"}),
    "aligned": (each_row(WORDS, lambda *row: "".join(f"{cell:>7}" for cell in row) + " "), "4", {}),
    "commas and spaces": (PLAIN.replace(",", ", "), "4", {}),
    "tabs": (PLAIN.replace(",", "\t"), "4", {}),
    "decimal commas": (PLAIN.replace(",", ";").replace(".", ","), "4", {}),
    "spaces and decimal commas": (PLAIN.replace(",", " ").replace(".", ","), "4", {}),
    "Windows": ("\ufeff" + PLAIN.replace("\n", ",\r\n") + "\r\n", "4", {}),
    "a title": ("Patients, by outcome\n\n" + PLAIN, "4", {}),
    "a comment": ("# a b c kind\n" + PLAIN.replace(",", " "), "4", {}),
    "a header": ("a,b,c,kind\n" + PLAIN, "4", {"keep": None}),
    "a header and an index": (
        ",a,b,c,kind\n" + each_row(PLAIN, lambda *row: ",".join([row[1], *row])),
        "5",
        {"keep": None},
    ),
    "a header that is said to be one": ("400,410,420,kind\n" + PLAIN, "4", {"header_row": 1}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_row_is_read(read, form):
    content, label, options = FORMS[form]
    table = read(content, label, **{"keep": ["1-4"], **options})
    assert (table.X.tolist(), table.y.tolist()) == (X, Y)


def test_a_workbook_needs_no_header(tmp_path):
    with pd.ExcelWriter(tmp_path / "set.xlsx") as book:
        pd.DataFrame([["About"]]).to_excel(book, sheet_name="About", header=False, index=False)
        pd.DataFrame(X).assign(y=Y).to_excel(book, sheet_name="Data", header=False, index=False)
    table = read_table(tmp_path / "set.xlsx", "4", keep=["1-3"])
    assert (table.X.tolist(), table.y.tolist()) == (X, Y)


def test_what_is_skipped_is_noted(read):
    notes = " ".join(read("Tumours\n" + WORDS.replace("\n", "\n\n"), "4", ignore=["1"]).notes)
    assert all(each in notes for each in ("1 row(s) above row 2, from 'Tumours'", "3 empty", "Left out 'column 1'"))


@pytest.mark.parametrize(
    ("header", "label"),
    [
        ("0,1,2,3", "3"),
        ("1,2,3,4", "4"),
        ("2019,2020,2021,2022", "2022"),
        ("400.5,410,420,kind", "kind"),
        ("a,b,c,2", "2"),
    ],
)
def test_a_header_of_numbers_stays_a_header(read, header, label):
    table = read(f"{header}\n{PLAIN}", label)
    assert (table.X.tolist(), table.y.tolist(), table.features) == (X, Y, header.split(",")[:3])
    with pytest.raises(ValueError, match=r"row 3, column 2 \('\w+'\) is empty"):
        read(f"{header}\n{PLAIN.replace('85', '')}", label)


def test_pandas_header_is_noted_where_it_could_be_a_sample(read):
    content = "0,1,2\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n"
    table = read(content, "2")
    assert table.y.tolist() == [-1, 1, 1, -1] and table.notes == ["Took row 1 for the header."]
    assert read(content, "2", no_header=True, keep=["1", "3"]).y.tolist() == [1, -1, 1, -1, 1]


@pytest.mark.parametrize(
    "content",
    ["0,1,2\n.5,.1,1\n.7,.2,2\n", "1,2,3\n.5,.1,3\n.7,.2,4\n", "6,3,1\n1,85,0\n2,86,1\n"],
    ids=["counted from 0", "counted from 1", "both a name and a number"],
)
def test_a_row_that_may_be_a_header_or_a_sample_is_not_guessed(read, content):
    with pytest.raises(ValueError, match=r"(?=.*`no_header`)(?=.*`header_row`)"):
        read(content, "3")
    assert [len(read(content, "3", keep=["1-2"], **each).y) for each in ({"no_header": True}, {"header_row": 1})] == [
        3,
        2,
    ]


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        *((WORDS, label, "number, from 1") for label in (None, "class", "M", "R", "2.25")),
        *((PLAIN, label, f"there is no column '{label}'") for label in ("0", "5", "85")),
        (PLAIN, "2", "column 2 must hold two classes"),
        (PLAIN.replace("148", "?"), "4", r"row 1, column 2 holds '\?'"),
        (WORDS.replace("6,148,0.5", "?,?,?"), "4", "row 1 may be the header or a sample"),
        (2 * PLAIN.replace("6,148,0.5,1", "6"), "4", "row 1, column 4 has no label"),
        (PLAIN.replace("0.5", "0,5"), "4", "row 1, column 5 holds"),
        (PLAIN.replace(",", " ").replace(" 85", ""), "4", "row 2, column 4 has no label"),
    ],
)
def test_a_fault_is_named(read, content, label, message):
    with pytest.raises(ValueError, match=message):
        read(content, label)


def test_a_third_class_in_the_first_row_is_not_dropped_as_a_header(read):
    with pytest.raises(ValueError, match=r"'RR' \(first in row 1\).*`header_row`"):
        read(WORDS.replace("R", "RR", 1), "4")


@pytest.mark.parametrize(("label", "options"), [("R", {}), ("4", {"header_row": 1})])
def test_no_header_goes_with_a_number_alone(read, label, options):
    with pytest.raises(ValueError, match="with `no_header`"):
        read(WORDS, label, no_header=True, **options)
