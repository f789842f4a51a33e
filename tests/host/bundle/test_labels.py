from pathlib import Path

import pytest

from k210_host.base.errors import InputError
from k210_host.bundle.anchors import read_anchors
from k210_host.bundle.labels import read_labels
from k210_host.bundle.manifest import Label


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "file.txt").write_bytes(text.encode(encoding))
        return tmp_path / "file.txt"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    "text",
    [
        "apple\nsweet potato\n柠檬",
        "apple \r\n\r\nsweet potato\r\n柠檬\r\n\r\n",
        "apple\rsweet potato\r柠檬\r",
        "apple, sweet potato,柠檬,",
        "apple，sweet potato,柠檬",
        "apple;sweet potato;柠檬",
        "apple\tsweet potato\t柠檬",
        "apple,\nsweet potato,\n柠檬",
        "apple,sweet potato,\n柠檬",
        '"apple"\n"sweet potato"\n"柠檬"',
        "# my classes\napple\nsweet potato\n柠檬",
        "0 apple\n1 sweet potato\n2 柠檬",
        "1. apple\n2. sweet potato\n3. 柠檬",
        "id,name\n2,柠檬\n0,apple\n1,sweet potato",
        "Our foods,\n,\nid,name\n0,apple\n1,sweet potato\n2,柠檬",
        "sep=;\nid;name\n0.0;apple\n1.0;sweet potato\n2.0;柠檬",
        "```text\napple\nsweet potato\n柠檬\n```",
        "name,id\n柠檬,2\napple,0\nsweet potato,1",
        "class;name;remarks\n1;apple;red, or green\n2;sweet potato;\n3;柠檬;",
        "柠檬,2\napple,0\nsweet potato,1",
        "names:\n  - apple\n  - sweet potato\n  - 柠檬",
        "names:\n  0: apple\n  1: sweet potato\n  2: 柠檬",
        "names: ['apple', 'sweet potato', '柠檬']",
        "sweet potato 1\napple 0\n柠檬 2",
        "sweet potato=1\napple=0\n柠檬=2",
        "1=sweet potato\n0=apple\n2=柠檬",
        "0-apple\n1-sweet potato\n2-柠檬",
        "1、apple\n2、sweet potato\n3、柠檬",
        "1.apple\n2.sweet potato\n3.柠檬",
        "{0: 'apple', 2: '柠檬', 1: 'sweet potato'}",
        "{'apple': 0, 'sweet potato': 1, '柠檬': 2}",
        "train: images\r\nnc: 3\r\nnames: [apple, sweet potato, 柠檬]\r\n",
        "path: .\nnames:  # fruit\n  0: apple\n  1: sweet potato\n  2: 柠檬\nval: images",
        "classes = ['apple', 'sweet potato', '柠檬']  # fruit",
        "'apple',\n'sweet potato',\n'柠檬',\n",
        "__ignore__\napple\nsweet potato\n柠檬",
        "import KPU\ndef main(labels = None):\n\tif not labels:\n\t\tlabels = []\n"
        "# labels = ['old']\ntry:\n    labels = ('apple', # first\n 'sweet potato', '柠檬')\n",
        "labels = ['apple', 'sweet potato',\n  '柠檬']",
        'labels = ["apple", "sweet potato", "柠檬",]',
        '{"2": "柠檬", "0": "apple", "1": {"en": "sweet potato"}}',
        '{"柠檬": 2, "apple": 0, "sweet potato": 1}',
        '{"id2label": {"0": "apple", "1": "sweet potato", "2": "\\u67e0\\u6aac"}}',
        '[{"id": 1, "en": "sweet potato"}, {"id": 0, "en": "apple"}, {"id": 2, "en": "柠檬"}]',
    ],
)
def test_every_form_gives_the_same_labels(saved, text, encoding):
    assert read_labels(saved(text, encoding)) == (Label("apple"), Label("sweet potato"), Label("柠檬"))


@pytest.mark.parametrize(
    "text",
    [
        '[{"en": "apple", "zh": "苹果"}, "kiwi"]',
        "en,zh\napple,苹果\nkiwi,\n",
        "中文,英文,编号\n,kiwi,1\n苹果,apple,0",
        "苹果,apple\nkiwi",
        "apple 苹果\nkiwi",
        "apple:苹果\nkiwi",
        "0,apple,苹果\n1,kiwi",
        "序号,英文名,中文名\n0,apple,苹果\n1,kiwi,",
    ],
)
def test_chinese_names_are_kept(saved, text):
    assert read_labels(saved(text)) == (Label("apple", "苹果"), Label("kiwi"))


def test_a_comma_inside_a_line_belongs_to_the_label(saved):
    assert read_labels(saved("pepper, red\nkiwi")) == (Label("pepper, red"), Label("kiwi"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "0 labels"),
        ("id,en,zh", "0 labels"),
        ("apple,,kiwi", "class 1 has no name"),
        ("apple 0\nkiwi 1\npear 3", "2 is missing"),
        ("import KPU\ntask = KPU.load(0x300000)", "has no list of names"),
        ("import KPU\nlabels = ['a', 'b']\nclasses = ['b', 'a']", r"several lists of names \(a, b; b, a\)"),
        ("{0: 'apple', 0: 'kiwi'}", "duplicate key"),
        ("import os\nlabels = ['x', os.getcwd()]", "not valid JSON"),
        ('{"0": "apple", "2": "kiwi"}', "1 is missing"),
        ('{"1": "apple", "2": "kiwi"}', "0 is missing"),
        ('{"0": "apple", "0": "kiwi"}', "duplicate key"),
        ('{"0": "apple", "00": "kiwi"}', "duplicate class id 0"),
        ("id,name\n0,pepper, red\n1,kiwi", "'pepper' has more cells"),
        ("id,name\n0,apple\n,kiwi", "'' is not a class id"),
        ('["apple", 3]', "class 1 should be a name"),
        ('["apple" "kiwi"]', "line 1 column 10"),
        ("apple\n\x1b[2Jkiwi", "class 1"),
        ("\n".join(f"class{n}" for n in range(5000)), "5,000 labels"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_labels_name_the_file_and_cause(saved, text, cause):
    with pytest.raises(InputError, match=rf"file\.txt.*{cause}"):
        read_labels(saved(text))


def test_an_unknown_encoding_is_refused_and_not_misread(saved):
    with pytest.raises(InputError, match=r"line 2.*UTF-8"):
        read_labels(saved("apple\ncafé\n", "cp1252"))


@pytest.mark.parametrize(
    "names", [("cola 330", "milk 500"), ("class 0", "class 1"), ("7-up", "3-in-1"), ("pâté", "açaí")]
)
def test_names_that_only_look_like_something_else_stay_whole(saved, names):
    assert read_labels(saved("\n".join(names))) == tuple(map(Label, names))


def test_a_repeated_name_gets_a_number(saved):
    labels = read_labels(saved("crane\nheron\nCrane\ncrane_2"))
    assert [label.en for label in labels] == ["crane", "heron", "Crane_3", "crane_2"]


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1.25,2,3.5",
        "0.5 1.25\r\n2 3.5\r\n",
        "[[0.5, 1.25], [2, 3.5]]",
        "anchor = (0.5, 1.25, 2.0, 3.5)  # in cells",
        '{"anchors": [5e-1, 1.25, 2, 3.5]}',
        '{\n  "loss": [0.1, 0.2],\n  "anchors": [\n 0.5,\n 1.25, 2, 3.5],\n  "mean": 123.5\n}',
        "import KPU\nanchor_num = 2\nanchors = [0.5, 1.25, 2, 3.5]\n# anchors = [1, 1]\nmain(anchors = anchors)",
        "[net]\nwidth=224\n[region]\nanchors = 0.5,1.25, 2,3.5\nnum=2",
        "w,h\n0.5,1.25\n2,3.5",
        "0,5;1,25\n2;3,5",
        "sep=;\n0,5;1,25\n2;3,5",
        "#Anchors\n0.5,1.25\n2,3.5",
    ],
)
def test_every_form_gives_the_same_anchors(saved, text):
    assert read_anchors(saved(text)) == ((0.5, 1.25), (2, 3.5))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3", "3 numbers"),
        ("1,2\n3,x", "line 2: 'x'"),
        ("1,-2", "'-2'"),
        ("1,nan", "'nan'"),
        ("#DIV/0!,1\n2,3", "'#DIV/0!'"),
    ],
)
def test_bad_anchors_name_the_place(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_anchors(saved(text))


@pytest.mark.parametrize("quotes", ["'''", '"""'])
def test_lists_inside_a_long_string_do_not_count(saved, quotes):
    retired = f"{quotes}\nlabels = ['b', 'a']  # it's old\nanchors = [3, 4]\n{quotes}\n"
    script = saved(f"import lcd\n{retired}labels = ['a', 'b']\nanchors = [1, 2]\n")
    assert (read_labels(script), read_anchors(script)) == ((Label("a"), Label("b")), ((1, 2),))
    with pytest.raises(InputError, match="no list of names"):
        read_labels(saved(f"{retired}labels = open('l.txt').read().split()\n"))


def test_a_manifest_gives_its_labels():
    Path("bundle.toml").write_text(
        'format = 2\n[[labels]]\nen = "kiwi"\nzh = "猕猴桃"\n[[labels]]\nen = "fig"\n', "utf-8"
    )
    assert read_labels(Path("bundle.toml")) == (Label("kiwi", "猕猴桃"), Label("fig"))


@pytest.mark.parametrize(
    "text",
    [
        "32.00, 64.00, 96.00, 48.00\n1.00, 2.00, 3.00, 1.50\n",
        "1,2,3,1.5\r\n\r\n16,32,49,24",
        "32,68,96,51\n1,2,3,1.5",
        "0.143 0.286 0.429 0.214\n1 2 3 1.5",
    ],
)
def test_anchors_given_in_two_units_count_once_in_cells(saved, text):
    assert read_anchors(saved(text)) == ((1, 2), (3, 1.5))


@pytest.mark.parametrize("text", ["10,14,23,27\n81,82,135,300", "1,2,3,4\n2,4,6,8"])
def test_two_lines_of_different_anchors_all_count(saved, text):
    assert len(read_anchors(saved(text))) == 4
