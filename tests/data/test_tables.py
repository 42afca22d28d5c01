import pytest
import torch

from stressmark.core.errors import InputError
from stressmark.data.class_files import read_class_names
from tests.data.helpers import INNER, assert_holds, codes, names, select, write_images


def manifest(folder, text, encoding="utf-8"):
    write_images(folder, "img/a.png", "img/b, é.png")
    (folder / "list.csv").write_bytes(text.encode(encoding))
    return folder / "list.csv"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('file,target,label\nimg/a.png,1,2\n"img/b, é.png",1,0\n', "utf-8-sig"),
        ("Label;File Name\r\n2.0;img\\a.png\r\n;\r\n0;./img/b, é.png\r\n", "cp1252"),
        ("Our test set\n\npath\tclass\nimg/a.png\tCat\nimg/b, é.png\tn00000001", "utf-16"),
        ("sep=;\nfile;label\nimg/a.png; 2\nimg/b, é.png; 0\n", "utf-8"),
        ("file;label\nimg/a.png;2\nimg/b, e\u0301.png;0\n", "utf-8"),
        ('img/a.png,2\n"img/b, é.png",0\n', "utf-8"),
        ('file,label,split\nimg/a.png,2,test\nother.png,1,train\n"img/b, é.png",0,test\n', "utf-8"),
    ],
)
def test_manifests(tmp_path, text, encoding):
    selection = select(manifest(tmp_path, text, encoding), names(("dog", "n00000001"), "eel", "cat"))
    assert_holds(selection, INNER[:2], [2, 0])
    assert selection.samples.sample_id(1) == "img/b, é.png"


def test_a_manifest_can_label_a_folder(tmp_path):
    selection = select(tmp_path / "img", labels=manifest(tmp_path, "file,label\na.png,4\na.png,4\n"))
    assert_holds(selection, INNER[[0, 0]], [4, 4])
    assert "repeated_files" in codes(selection)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\nimg/a.png,1\nimg/aa.png,1\n", r'csv:3: .*Did you mean "a\.png"'),
        ("file,label\nimg/a.png,\n", "csv:2: the label is empty"),
        ("file,label\nimg/a.png,1,5\n", "csv:2: this row has 3 cells"),
        ("file,width\nimg/a.png,6\n", "label column"),
        ("file,label,label\nimg/a.png,1,2\n", "two columns"),
        ('file,label,by\nimg/a.png,1,"Al\nimg/a.png,1,Bo\n', "quotation mark"),
        ("a,b,label\n0.5,,1\n", 'csv:2: column "b"'),
        ("0.5,0.25,1\n", '"label" column'),
    ],
)
def test_bad_tables_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        select(manifest(tmp_path, text))


def test_feature_vectors_leave_out_the_row_number(tmp_path):
    (tmp_path / "v.csv").write_text(",a,label,b\n0,1.5,1,-2\n1,3,0,4e0\n")
    assert_holds(select(tmp_path / "v.csv", range="-5,5"), torch.tensor([[1.5, -2], [3, 4]]), [1, 0])


@pytest.mark.parametrize(
    "text",
    [
        "tench\nsea lion\n",
        "\ufeff tench \r\nsea lion\r\n\r\n",
        "n01440764 tench, Tinca tinca\nn02077923\tsea lion",
        "1: sea lion\n0: 'tench',\n",
        '["tench", "sea lion"]',
        '{"1": "sea lion", "0": "tench"}',
        '{"sea lion": 1, "tench": 0}',
    ],
)
def test_class_files(tmp_path, text):
    (tmp_path / "c.txt").write_bytes(text.encode())
    assert [aliases[0] for aliases in read_class_names(tmp_path / "c.txt").aliases] == ["tench", "sea lion"]


@pytest.mark.parametrize("text", ["", "cat\n\ndog\n", "name\ncat\ndog\n", "id,kind\n0,cat\n1,dog", "0 a\n1 b\n3 c"])
def test_whatever_could_shift_class_ids_is_refused(tmp_path, text):
    (tmp_path / "c.txt").write_text(text)
    with pytest.raises(InputError, match=r"c\.txt"):
        read_class_names(tmp_path / "c.txt")
