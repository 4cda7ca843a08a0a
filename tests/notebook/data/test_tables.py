import pickle
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advbias.notebook.data import cells, tables
from advbias.notebook.data.tables import iris, read_table

CLEAN = "länge,mass,kind\n5.1,1234.5,cat\n-4.9,0.25,dog\n4.75,2500,cat\n6.3,18,dog\n0.5,3.5,dog\n"
X = [[5.1, 1234.5], [-4.9, 0.25], [4.75, 2500], [6.3, 18], [0.5, 3.5]]
Y = [-1, 1, -1, 1, 1]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.DataFrame(X, columns=["länge", "mass"]).assign(kind=["cat", "dog", "cat", "dog", "dog"])


@pytest.fixture
def read(tmp_path):
    def read(content, label="kind", name="pets.csv", **options):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, label, **options)

    return read


def assert_clean(table):
    assert (table.X.tolist(), table.y.tolist()) == (X, Y)


def workbook(**sheets):
    def save(path):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(path)

    return save


def arrays(**named):
    return lambda path: np.savez_compressed(path, **named)


ROWS = [list(FRAME.columns), *FRAME.to_numpy().tolist()]
SAVED_FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "Windows": "\ufeff" + GERMAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "a mark before a quoted name": "\ufeff" + CLEAN.replace("länge", '"länge"'),
    "empty rows": "\n,,\n" + CLEAN.replace("cat\n", "cat\n\n , ,\n") + "\n\n",
    "titles": "sep=;\nPets, by kind;;\nkind\n\n" + GERMAN,
    "a title with the label's name": "Label,kind\n" + CLEAN,
    "stray spaces": CLEAN.replace(",", " ,  ").replace("cat\n", "cat\xa0\n", 1),
    "letter case": CLEAN.replace("kind", "KIND").replace("dog", "Dog", 1),
    "trailing separators": CLEAN.replace("\n", ",,\n").replace("kind,,", "kind"),
    "typeset numbers": CLEAN.replace("-", "−").replace("2500", "2.5E+3"),
    "pandas' index": FRAME.set_axis([7, 3, 3, 90, 1]).to_csv(),
    "an index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "row names": FRAME.set_axis(list("abcde")).to_csv(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    table = read(SAVED_FORMS[form], " Kind")
    assert_clean(table)
    assert (table.features, table.classes, table.tag) == (["länge", "mass"], ("cat", "dog"), read(CLEAN).tag)


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("empty rows", "4 empty row"),
        ("titles", "3 row(s) above row 5"),
        ("letter case", "'dog', 'Dog' for one class"),
        ("pandas' index", "column 1, which has no name"),
    ],
)
def test_what_is_left_out_or_merged_is_noted(read, form, note):
    assert note in " ".join(read(SAVED_FORMS[form]).notes) and read(CLEAN).notes == []


def test_rows_hidden_between_stray_quotation_marks_are_noted(read):
    table = read('a,remark,kind\n.1,"x,cat\n.2,,dog\n.3,y",cat\n.4,,dog\n', ignore=["remark"])
    assert len(table.y) == 2 and "from row 2, have line breaks" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.25", ""), r"row 3, column 2 \('mass'\) is empty"),
        ("Title\n\n" + CLEAN.replace("\n4.75", "\n\nabout 5"), r"row 7, column 1 \('länge'\) holds 'about 5'"),
        *((CLEAN.replace("18", bad), rf"row 5, column 2 .* '{bad}'") for bad in ("NaN", "inf", "1_8", "TRUE", "1 8")),
        (CLEAN.replace("18", '"1,8"'), "row 2, column 1 .* decimal mark ','.* set `decimal`"),
        *((CLEAN.replace("-4.9", bad), f"row 3, column 1 .* '{bad}'") for bad in ("#DIV/0!", "#N/A", "# 4.9")),
        (CLEAN.replace("dog", "#REF!"), "row 3, column 3 .* has no label"),
        (CLEAN.replace("18,dog", "18"), r"row 5, column 3 \('kind'\) has no label"),
        (CLEAN.replace("18,", "1,8,"), "row 5, column 4 holds 'dog', but that column has no name"),
        (FRAME.to_csv(index_label=False), "row 2, column 4 .* if the rows have names"),
        (CLEAN + "1,2,cat\n" * 200 + "1,2,3,4,5,cat\n", "row 207, column 4"),
        (CLEAN + "Total,3756.25,\n", "row 7, column 3"),
        (CLEAN + CLEAN, "first in row 7"),
        (CLEAN.replace("18,dog", "18,dgo"), r"holds 3: 'dgo' \(first in row 5\)"),
        (CLEAN.replace("dog", "cat"), "two classes, and holds 1"),
        (CLEAN.replace("kind", "sort"), "no column is named 'kind'.*'länge', 'mass', 'sort'"),
        (CLEAN.replace("mass", "kind"), "columns 2 and 3 are both named"),
        (FRAME.assign(who="Rex").to_csv(index=False), r"column 4 \('who'\).*`ignore`"),
        (CLEAN + '1,2,"cat\n', "quotation mark is not closed"),
        (CLEAN.replace("18", "1\x008"), "row 5, column 2"),
        ("a,kind\n\n", "no data under the header"),
        (",kind\n0,cat\n1,dog\n", "no feature beside the label"),
        ("", "no table"),
    ],
)
def test_a_fault_is_named_with_its_place_and_without_the_folder(read, tmp_path, content, message):
    with pytest.raises(ValueError, match=f"^pets.csv: .*{message}") as caught:
        read(content)
    assert str(tmp_path) not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "parameter", "value"),
    [
        (CLEAN.encode("cp1252"), "encoding", "cp1252"),
        (CLEAN.encode("utf-16"), "encoding", "utf-16"),
        (CLEAN.replace("2500", '"2,500"'), "decimal", "."),
        (GERMAN.replace("1234", "1.234").replace("2500", "2.500"), "decimal", ","),
        (CLEAN.replace("1234", "1\u202f234"), "decimal", "."),
        (CLEAN.replace(",", ":"), "separator", ":"),
        ("1.5,2.5,cat\n" + CLEAN, "header_row", 2),
        (FRAME.reset_index().to_csv(index=False), "ignore", ["INDEX"]),
        (FRAME.assign(patient_id=[9, 9, 40, 2, 7]).to_csv(index=False), "ignore", ["patient_id"]),
        (FRAME.assign(order=[3, 1, 2, 5, 4]).to_csv(index=False), "ignore", ["4"]),
        (CLEAN.replace("länge", ""), "keep", ["1"]),
    ],
)
def test_a_doubt_names_the_parameter_that_settles_it(read, content, parameter, value):
    with pytest.raises(ValueError, match=f"`{parameter}`"):
        read(content)
    assert_clean(read(content, **{parameter: value}))


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
@pytest.mark.parametrize("separator", ";\t")
def test_one_mark_before_three_digits_is_not_guessed(read, mark, other, separator):
    content = f"a;kind\n1{mark}234;cat\n17;dog\n".replace(";", separator)
    with pytest.raises(ValueError, match=r"row 2, column 1 .* decimals or thousands; set `decimal`"):
        read(content)
    assert [read(content, decimal=each).X[0, 0] for each in (mark, other)] == [1.234, 1234]
    assert read(f"{content}0{mark}125{separator}dog\n").X[0, 0] == 1.234


def test_a_row_may_be_longer_than_pythons_limit_for_a_cell(read):
    values = np.random.default_rng(0).normal(size=(2, 7000))
    assert np.array_equal(read(pd.DataFrame(values).assign(kind=["a", "b"]).to_csv(index=False)).X, values)


@pytest.mark.parametrize("columns", [["case", "a", "kind"], ["a", "case", "kind"]])
@pytest.mark.parametrize("step", [1, -1])
def test_an_index_with_gaps_is_refused_if_sorted(read, columns, step):
    frame = pd.DataFrame({"case": np.arange(12) ** 2, "a": 0.5, "kind": ["cat", "dog"] * 6})
    content = frame[columns][::step].to_csv(index=False)
    with pytest.raises(ValueError, match=r"\('case'\) looks like an index"):
        read(content)
    assert read(content, keep=["case"]).X.max() == 121
    with pytest.raises(ValueError, match="parameter ignore: there is no column 'cse'"):
        read(content, ignore=["cse"])


def test_an_identifier_in_no_order_is_refused_by_its_name_or_if_it_is_issued_class_by_class(read):
    ids = 1000 + np.random.default_rng(0).permutation(12) ** 2
    frame = pd.DataFrame({"a": 0.5, "case": ids, "kind": ["cat", "dog"] * 6})
    assert read(frame.to_csv(index=False)).X[:, 1].tolist() == ids.tolist()
    with pytest.raises(ValueError, match="looks like an index"):
        read(frame.rename(columns={"case": "PatientID"}).to_csv(index=False))
    frame.case += np.tile([50_000, 0], 6)
    for each in (frame, pd.concat([frame] * 3)):
        with pytest.raises(ValueError, match=r"\('case'\) .* separates the classes by itself"):
            read(each.to_csv(index=False))


def test_equal_names_are_told_apart_and_a_class_named_na_is_noted(read):
    table = read("a,b,a,kind\n.1,.2,.3,yes\n.4,.5,.6,NA\n")
    assert table.features == ["a (column 1)", "b", "a (column 3)"] and "'NA' for a class" in table.notes[0]


def test_a_sample_is_not_taken_for_the_header(read):
    content = pd.DataFrame([[0.5, 0], [1.5, 1], [2.5, 1]]).to_csv(index=False)
    for text, label in ((content, "1"), (CLEAN.partition("\n")[2], "cat"), (CLEAN, "cat")):
        with pytest.raises(ValueError, match="may be the header or a sample"):
            read(text, label)
    assert read(content, "1", header_row=1).y.tolist() == [-1, 1, 1]
    assert read("a,spam\n.1,spam\n.2,ham\n", "spam").y.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("low", "high"),
    [(["0", "0.0"], ["1", "+1"]), (["-1"], ["1"]), (["9"], ["10"]), (["EU"], ["NA"]), (["None"], ["some"]), ("A", "a")],
)
def test_any_two_names_are_classes(read, low, high):
    table = read("a,kind\n" + "".join(f"0.5,{name}\n" for name in (*high, *low)))
    assert table.y.tolist() == [1] * len(high) + [-1] * len(low) and table.classes == (low[0], high[0])


def test_names_stay_as_written_and_true_is_one(read):
    table = read('"$a, b$",=1+1,Kind,kind\n1.5,True,7,<b>\n2.5,FALSE,7,\\x\n')
    assert (table.features, table.classes) == (["$a, b$", "=1+1", "Kind"], ("<b>", "\\x"))
    assert table.X.tolist() == [[1.5, 1, 7], [2.5, 0, 7]]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=4, max_size=4), st.sampled_from([",.", ";,"])
)
def test_every_float_comes_back_exactly(tmp_path_factory, values, marks):
    path, values = tmp_path_factory.mktemp("floats") / "a.csv", np.reshape([*values, 0.5, 0.5], (3, 2))
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(kind=["x", "y", "x"])
    frame.to_csv(path, index=False, sep=marks[0], decimal=marks[1])
    assert read_table(path, "kind").X.tolist() == values.tolist()


def test_a_workbook_is_read_from_the_sheet_with_the_label(read):
    as_text = [[None, *row] for row in (ROWS[0], ["5,1", "1234,5", "cat"], [], *ROWS[2:])]
    table = read(workbook(About=[["Pets"]], Empty=[], Data=[["A title"], [], *as_text]), name="pets.XLSX")
    assert_clean(table)
    assert "'Data'" in table.notes[0]
    twice = workbook(Old=ROWS[:3], New=ROWS)
    with pytest.raises(ValueError, match=r"`sheet`.*'Old', 'New'"):
        read(twice, name="pets.xlsx")
    with pytest.raises(ValueError, match="set `sheet`"):
        read(twice, name="pets.xlsx", sheet="Newer")
    assert_clean(read(twice, name="pets.xlsx", sheet="new"))


@pytest.mark.parametrize("cell", [None, "#DIV/0!", "=1+1", pd.Timestamp("2020-01-02")])
def test_a_bad_cell_in_a_workbook_is_named_by_its_row_there(read, cell):
    with pytest.raises(ValueError, match=r"row 9, column 2 \('mass'\)"):
        read(workbook(Data=[[], ["A title"], *ROWS, [1.5, cell, "cat"]]), name="pets.xlsx")


@pytest.mark.parametrize(
    ("named", "options"),
    [
        ({"X": X, "y": Y}, {"label": None}),
        ({"data": X, "Kind": FRAME.kind.to_numpy("S"), "names": ["a", "b"]}, {}),
        ({"X": X, "kind": np.array(Y)[:, None] > 0}, {}),
        ({name: np.array(column.tolist()) for name, column in FRAME.items()}, {}),
        ({"X": X, "kind": Y, "X_test": X[:2], "meta": {"a": 1}}, {"ignore": ["x_test", "meta"]}),
        ({"X": np.column_stack([range(5), X]), "kind": Y}, {"ignore": ["X_1"]}),
    ],
)
def test_arrays_are_read(read, named, options):
    assert_clean(read(arrays(**named), name="pets.npz", **options))


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"X": X, "y": Y}, "no single array is named 'kind', so set `label`; there are 'X', 'y'"),
        ({"X": X, "W": X, "kind": Y}, "'X', 'W' could each be the features.*`ignore`"),
        ({"X": np.transpose(X), "kind": Y}, r"'X' has shape \(2, 5\)"),
        ({"X": [*X[:4], [1, np.nan]], "kind": Y}, r"row 5, column 2 \('X_2'\) holds 'nan'"),
        ({"X": X, "kind": [1, 1, np.nan, 0, 0]}, "row 3, .* has no label"),
        ({"X": np.array(X) * 1j, "kind": Y}, "row 1, column 1"),
        ({"X": np.column_stack([range(5), X]), "kind": Y}, "looks like an index"),
        ({"X": np.zeros((0, 2)), "kind": []}, r"shape \(0, 2\)"),
    ],
)
def test_a_fault_in_arrays_is_named(read, named, message):
    with pytest.raises(ValueError, match=message):
        read(arrays(**named), name="pets.npz")


def test_nothing_loads_a_pickle(read, monkeypatch):
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("a pickle was loaded"))
    with pytest.raises(ValueError, match=r"'kind' .* pickles"):
        read(arrays(X=X, kind=np.array(Y, dtype=object)), name="pets.npz")
    for name, message in (("pets.npz", "not an .npz"), ("pets.xlsx", "not an .xlsx"), ("pets.pkl", "must end in")):
        with pytest.raises(ValueError, match=message):
            read(pickle.dumps(X), name=name)


@pytest.mark.parametrize("stray", [["XFD30000"], ["XFD2", "A30000"]])
def test_a_stray_cell_far_out_in_a_workbook_takes_little_memory(read, stray):
    def save(path):
        book = openpyxl.Workbook()
        for row in ROWS:
            book.active.append(row)
        for place in stray:
            book.active[place] = 1
        book.save(path)
        tracemalloc.start()

    try:
        with pytest.raises(ValueError, match=r"past the limit .* delete stray cells"):
            read(save, name="pets.xlsx")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_table_past_a_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELLS", 14)
    for content, name in ((CLEAN, "pets.csv"), (arrays(X=X, kind=Y), "pets.npz")):
        with pytest.raises(ValueError, match="5 rows by 3 columns, past the limit of 14 cells"):
            read(content, name=name)
    for module, name in ((openpyxl, "load_workbook"), (np, "load")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("the file was parsed"))
    monkeypatch.setattr(tables, "MAX_MB", 1)
    monkeypatch.setattr(tables, "MAX_XLSX_MB", 0.001)
    with pytest.raises(ValueError, match="2 MB, past the limit of 1 MB"):
        read(arrays(X=np.zeros((500, 500)), kind=np.zeros(500)), name="small when packed.npz")
    with pytest.raises(ValueError, match="save it as CSV"):
        read(workbook(Data=ROWS), name="pets.xlsx")


def test_two_tables_with_one_file_name_have_different_tags(read):
    contents = (CLEAN, CLEAN.replace("18", "19"), CLEAN.replace("18,dog", "18,cat"))
    found = [read(content, name="My $pets (2).csv") for content in contents]
    assert len({table.tag for table in found}) == 3
    assert all(table.tag.startswith("my-pets-2-") and table.source == "My $pets (2).csv" for table in found)


def test_the_irises_have_their_known_means():
    table = iris()
    np.testing.assert_allclose(table.X[table.y == -1].mean(axis=0), [5.006, 3.428, 1.462, 0.246])
    np.testing.assert_allclose(table.X[table.y == 1].mean(axis=0), [5.936, 2.770, 4.260, 1.326])
