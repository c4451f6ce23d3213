"""Spaces inside quotes are part of text. Those outside are padding."""

import random

import openpyxl
import pandas
import pytest

import graphtap
from graphtap.ingest import quotes
from support.tables import pairs, values


@pytest.mark.parametrize(
    ("delimiter", "pad"), [(",", ""), (",", "  "), ("\t", ""), (";", " "), ("::", ""), ("::", " ")]
)
@pytest.mark.parametrize("block", [7, 1 << 20])
def test_random_cells_are_read_as_written(load, monkeypatch, delimiter, pad, block):
    def written(text):
        if text.isalpha() and rng.random() < 0.7:
            return rng.choice(["", pad]) + text + rng.choice(["", pad])
        return rng.choice(["", pad]) + '"' + text.replace('"', '""') + '"'

    monkeypatch.setattr(quotes, "SCANNED_BYTES", block)
    rng, texts = random.Random(0), ["a", "a ", " a", "  a  ", " ", "a b", "é", "b"]
    texts += ['a "b" ', '" a', f"a {delimiter} b", "a \n b "] * (len(delimiter) == 1)
    rows = [[rng.choice(texts) for _ in range(3)] for _ in range(150)]
    lines = [["src", "dst", "w"], *(map(written, row) for row in rows), [pad]]
    graph = load("\r\n".join(map(delimiter.join, lines)), delimiter=delimiter)
    assert pairs(graph) == [(src, dst) for src, dst, _ in rows]
    assert values(graph, "w") == [row[2] for row in rows]


@pytest.mark.parametrize("options", [{}, {"dtypes": {"src": "text"}}])
@pytest.mark.parametrize("last", ["a,c", "a  ,c ", ' "a", c'])
def test_keys_that_differ_in_spaces_stay_apart_through_an_export(load, cpu, options, last):
    graph = load(f'src,dst\n"a ",b\n{last}\n', **options)
    assert pairs(graph) == [("a ", "b"), ("a", "c")]
    assert pairs(cpu.load_graph("copy", graph.export("out"))) == [("a ", "b"), ("a", "c")]


def test_a_comment_among_the_rows_may_hold_quotes(load):
    graph = load('src,dst\n"a ",b\n# a 5" disk\n"# c",d \n')
    assert pairs(graph) == [("a ", "b"), ("# c", "d")]


def test_without_comments_a_first_line_like_one_is_a_row(load):
    graph = load("# of users,x\na,b\n", header=False, comments=False)
    assert pairs(graph) == [("# of users", "x"), ("a", "b")]


def test_a_comment_that_does_not_fit_a_table_of_one_column_is_no_key(cpu, tmp_path):
    (path := tmp_path / "nodes.csv").write_text('id\na\n# one, two\nb\nc5"\n')
    edges, nodes = {"src": ["a"], "dst": ["b"]}, graphtap.Nodes(path, delimiter=",")
    assert list(cpu.load_graph("one", pandas.DataFrame(edges), nodes=nodes).keys()) == [
        "a",
        "b",
        'c5"',
    ]


def test_numbers_and_dates_are_read_without_their_spaces(load):
    plain = load("src,dst,n,w,at,on\n1,2,3,0.5,2024-03-15,true\n2,7,4,,2024-03-16,false\n").version
    rows = '" 1","2 "," 3","0.5 "," 2024-03-15 "," true",\n2," 7",4," ",2024-03-16,false," "\n'
    assert load(f"src,dst,n,w,at,on\n{rows}").version == plain


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('src dst\na b\nb c\n"a " b\nc d\n', "even within quotes"),
        ('"src ",dst\n1,2\n"src ",dst\n3,4\n', "repeats the header"),
        ('src,dst\n" 1"," 2"\n" 3"," 1e+05"\n', "integers, but also"),
        ('src,dst\n1,2\n" ",3\n', "row 2 of the data has no key"),
    ],
)
def test_padding_hides_no_fault(load, text, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        load(text)


def test_a_workbooks_cells_keep_their_spaces(load):
    book = openpyxl.Workbook()
    for row in ["src", "dst", "w"], ["a ", "b", " 1"], [" "], ["a", "c", 2]:
        book.active.append(row)
    book.save("e.xlsx")
    graph = load(None, "e.xlsx")
    assert (pairs(graph), values(graph, "w")) == ([("a ", "b"), ("a", "c")], [1, 2])
