import csv

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from gatepool import GatepoolError
from gatepool.data.classes import assign_ids, clean_label, read_class_file, translation, usual_spellings
from gatepool.data.sources.columns import Columns
from gatepool.data.sources.finding import find_files
from gatepool.data.sources.table import read_table
from gatepool.schema import Classes
from gatepool.storage import MISSING

CLEAN = "path,label,split\nv/a.mp4,cat,train\nv/b.mp4,café,val\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "v").mkdir()
    for name in "abcde":
        (folder / "v" / f"{name}.mp4").touch()

    def read(text, columns=(), separator=None, split=None):
        (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        splits = read_table(folder / "labels.csv", split, Columns(columns, separator))
        return {item.key: (name, item.labels) for name, items in splits.items() for item in items}

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.replace("v/", ".\\v\\"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("path,label,split", "Path,LABEL,Split").replace(",val", ",Validation"),
        "My videos, 2027\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("v/a.mp4", "V\\A.MP4"),
        CLEAN.replace("v/", "C:\\Users\\me\\My Videos\\v\\"),
        CLEAN.replace("v/", "\\\\server\\share\\v\\"),
        CLEAN.replace("v/", "/Users/me/v/"),
        CLEAN.replace("path,label", "File name,Class"),
    ],
)
def test_a_table_as_people_save_it(read, text):
    assert read(text) == {"v/a.mp4": ("train", ["cat"]), "v/b.mp4": ("val", ["café"])}


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.mp4").touch()
    with xlsxwriter.Workbook(tmp_path / "labels.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "filmed in May")
        sheet = book.add_worksheet()
        for line, row in {1: ["My clips"], 3: ["Path", "Label"], 5: ["a.mp4"], 6: ["b.mp4"]}.items():
            sheet.write_row(line, 1, row)
        sheet.merge_range(5, 2, 6, 2, 7)
    items = read_table(tmp_path / "labels.xlsx", None, Columns())["train"]
    assert [(item.key, item.labels) for item in items] == [("a.mp4", ["7"]), ("b.mp4", ["7"])]
    with pytest.raises(GatepoolError, match="cannot be read as a workbook"):
        read_table((tmp_path / "a.mp4").rename(tmp_path / "empty.xlsx"), None, Columns())


def test_a_lost_file_is_not_taken_for_a_namesake(tmp_path):
    (tmp_path / "v").mkdir()
    for name in ("v/a.mp4", "b.mp4", "v/Twin.mp4", "v/TWIN.mp4"):
        (tmp_path / name).touch()
    found = find_files(tmp_path, [r"D:\v\a.mp4", r"D:\v\b.mp4", "v/twin.mp4"])
    assert [each.stamp == MISSING for each in found.values()] == [False, True, True]
    assert {each.stamp for each in find_files(tmp_path, [r"D:\cat\b.mp4", r"D:\dog\b.mp4"]).values()} == {MISSING}


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])), min_size=1, max_size=4))
def test_any_text_survives_as_a_label(read, labels):
    class Lines(list):
        write = list.append

    lines = Lines()
    csv.writer(lines).writerows([["path", "label"], ["v/a.mp4", "x"], *(["v/a.mp4", label] for label in labels)])
    expected = list(dict.fromkeys(filter(None, ["x", *map(clean_label, labels)])))
    assert read("".join(lines), separator="") == {"v/a.mp4": ("train", expected)}


@pytest.mark.parametrize(("cell", "separator"), [("a; b", ";"), ("a  b", " "), ("\"['a', 'b']\"", ","), ("a|b|a", "|")])
def test_a_cell_holds_several_labels(read, cell, separator):
    found = read(f"path,label\nv/a.mp4,{cell}\nv/b.mp4,\n", separator=separator)
    assert found == {"v/a.mp4": ("train", ["a", "b"]), "v/b.mp4": ("train", [])}


def test_several_columns_hold_labels_or_flags(read):
    assert read("path,x,y\nv/a.mp4,red,big\n", ["x", "Y"])["v/a.mp4"][1] == ["red", "big"]
    assert read("path,verb,noun\nv/a.mp4,2,2\n", ["verb", "noun"])["v/a.mp4"][1] == ["verb=2", "noun=2"]
    assert read("path,tag1,tag2\nv/a.mp4,2,7\n", ["tag1", "tag2"])["v/a.mp4"][1] == ["2", "7"]
    with pytest.raises(GatepoolError, match="line 4: 'NA' stands among flags"):
        read("path,cat,dog\nv/a.mp4,0,1\nv/b.mp4,1,0\nv/c.mp4,1,NA\n", ["cat", "dog"])
    assert read("path,cat,dog\nv/a.mp4,0,1\n", ["cat", "dog"])["v/a.mp4"][1] == ["dog"]


def test_a_blank_label_is_no_label_and_a_space_is_no_list(read):
    found = read("path,label\nv/a.mp4,playing piano\nv/b.mp4,playing drums\nv/c.mp4,\n")
    assert [labels for _, labels in found.values()] == [["playing piano"], ["playing drums"], None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("where,label\nv/a.mp4,x\n", "no header row with a column named 'path'"),
        ("video,audio,label\nv/a.mp4,v/b.mp4,x\n", "no header row with a column named 'path'"),
        ("path,lable\nv/a.mp4,x\n", "did you mean 'lable'"),
        ("path,label,Label\nv/a.mp4,x,y\n", "more than one column"),
        ("path,label\n", "no rows"),
        ("path,start,label\nv/a.mp4,0,x\nv/a.mp4,5,y\n", "line 3: a second part of v/a.mp4"),
        ("path,label\nv/a.mp4,x,y\n", "line 2: 3 cells"),
        ('path,label\nv/a.mp4,"x\nv/b.mp4,y\n', "line 2.*quote"),
        ('text\tlabel\n"Great\ta\nbad\tb\nhe said "no\tb\n', "line 2: a stray quote would join 3 lines"),
        ("where,text,label\n,hi,a\nv/a.mp4,yo,b\n", "no column named 'path', though 'where' holds files"),
        ("path,label\nv/a\0.mp4,x\n", "line 2: the path holds a NUL"),
        ("path,label\nv/a.mp4,x;y\n", "add --separator ';'"),
        ("path,label\nv/a.mp4,1 2\n", "add --separator ' '"),
        ("path,label\nv/a.mp4,x\nv/b.mp4,y\nv/c.mp4,x y\n", "add --separator ' '"),
        ("path,label,split\nv/a.mp4,x,train\nv/../v/a.mp4,x,test\n", "line 3: v/a.mp4 is in both train and test"),
        ("path,label,split\nv/a.mp4,x,\n", "line 2: the split is blank"),
        ("path,label,split\nv/a.mp4,x,../up\n", "cannot name a split"),
        (CLEAN.encode("cp1252"), "line 3: this is not UTF-8"),
    ],
)
def test_a_bad_table_is_named(read, text, message):
    with pytest.raises(GatepoolError, match=message):
        read(text)


@given(st.lists(st.sets(st.sampled_from(["ant", "bee", "cow", "doe", "eel"]), min_size=1), min_size=2, max_size=4))
def test_more_labels_never_renumber(splits):
    classes = Classes()
    for labels in splits:
        before = classes.names
        classes, ids = assign_ids(classes, labels)
        assert classes.names[: len(before)] == before
        assert all(classes.names[ids[label]] == label for label in labels)


def test_letter_case_makes_no_new_class():
    spellings = usual_spellings(Classes(names=["Dog"]), ["Cat", "cat", "cat", "dog", "dog", "A", "a"])
    assert spellings == {"Cat": "cat", "cat": "cat", "dog": "Dog", "A": "A", "a": "a"}


def test_numbers_keep_their_ids():
    classes, ids = assign_ids(Classes(), {"2", "10", "3.0"})
    assert (len(classes.names), ids) == (11, {"2": 2, "10": 10, "3.0": 3})
    with pytest.raises(GatepoolError, match="past the limit"):
        assign_ids(Classes(), {"20270102"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "dog\r\ncat, tabby\r\n\r\n"),
        ("classes.csv", 'name\ndog\n"cat, tabby"\n'),
        ("classes.csv", 'label_id,label_name\n1,"cat, tabby"\n0,dog\n'),
        ("classes.csv", "name;id\ndog;0\ncat, tabby;1\n"),
        ("classes.txt", "0 dog\n1 cat, tabby\n"),
    ],
)
def test_a_class_file_fixes_ids_and_names(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    classes = read_class_file(tmp_path / name)
    assert classes.names == ["dog", "cat, tabby"]
    assert assign_ids(classes, {"1"})[1] == {"1": 1}
    with pytest.raises(GatepoolError, match="not in the class file: 'fox'"):
        assign_ids(classes, {"dog", "fox"})


def test_another_datasets_classes_are_matched_by_name():
    ids = translation(Classes(names=["cow", "ant", "bee"]), Classes(names=["ant", "cow"]))
    assert ids[:2].tolist() == [1, 0]
    assert ids[2] >= 2


def test_one_cell_that_ends_as_a_file_does_is_text(tmp_path):
    (table := tmp_path / "mail.csv").write_text("text,subject,label\nhi,Fwd: scan.png,a\nho,lunch,b\nha,bill,a\n")
    assert len(read_table(table, None, Columns())["train"]) == 3
    table.write_text("text,where,label\nhi,scan.png,a\nho,,b\n")
    with pytest.raises(GatepoolError, match="'where' holds files"):
        read_table(table, None, Columns())
