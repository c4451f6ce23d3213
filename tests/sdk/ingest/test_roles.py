"""Which columns are the ends, which row is the header, and how many id spaces there are."""

import pytest

import graphtap
from graphtap import Edges, Nodes
from support.tables import pairs, values

BUYS = "user", "buys", "item"
TWO_KINDS = "producer_id,product_id", "comment_id,document_id", "u_id,m_id", "userid,itemid"
NAN = pytest.approx(float("nan"), nan_ok=True)


@pytest.mark.parametrize(
    ("text", "causes", "settled_by", "edges"),
    [
        (
            "userId,movieId\n1,1\n2,1\n",
            ["source=", "{edge_type: file}"],
            {"source": "userId", "target": "movieId"},
            [(1, 1), (2, 1)],
        ),
        ("user,item\n1,1\n", ["{edge_type: file}"], {"source": "user"}, [(1, 1)]),
        (
            "user_id,item_id,rating\n0,0,5\n1,0,3\n",
            ["{edge_type: file}", "one id space"],
            {"source": "user_id", "target": "item_id"},
            [(0, 0), (1, 0)],
        ),
        (
            "node1,node2\nnode2,node3\nnode3,node1\n",
            ["header="],
            {"header": False},
            [("node1", "node2"), ("node2", "node3"), ("node3", "node1")],
        ),
        (
            "ann,1\n2,3\n3,4\n",
            ["header="],
            {"header": False},
            [("ann", "1"), ("2", "3"), ("3", "4")],
        ),
        (
            "caller,callee,start,end\nann,bob,2020-01-01,2020-01-02\n",
            ["source= and target="],
            {"source": "caller", "target": "callee"},
            [("ann", "bob")],
        ),
        (
            "caller,callee,from,to\nann,bob,2020-01-01,2020-01-02\n",
            ["source= and target="],
            {"source": "caller", "target": "callee"},
            [("ann", "bob")],
        ),
        (
            "a,b,start,end\n0,1,100,200\n1,2,150,300\n",
            ["source= and target="],
            {"source": "a", "target": "b"},
            [(0, 1), (1, 2)],
        ),
        (
            "0 1\t5\n1 2\t6\n2 3\t7\n",
            ["delimiter="],
            {"delimiter": " ", "columns": ["src", "dst", "w"]},
            [(0, 1), (1, 2), (2, 3)],
        ),
        (
            "Person.id|Person.id|creationDate\n11|12|1000\n11|13|2000\n",
            ["columns="],
            {"columns": ["src", "dst", "t"]},
            [(11, 12), (11, 13)],
        ),
        *((f"{names}\n1,1\n2,1\n", ["{edge_type: file}"], None, None) for names in TWO_KINDS),
        (
            "a b\nu v\nx w\n",
            ["header=False"],
            {"header": False},
            [("a", "b"), ("u", "v"), ("x", "w")],
        ),
        (
            "src,dst\n0,1\n1,NaN\n",
            ["row 2", "has no key"],
            {"dtypes": {"dst": "text"}},
            [("0", "1"), ("1", "NaN")],
        ),
        ('src,dst,n\n0,1,"abc"\n1,2,"de', ["quote is left open"], None, None),
        ('src,dst\n"a"x,b\n', ["closed in the middle"], None, None),
        *(
            (f"src,dst\n1,2\n{row}\n2,3\n3,4\n", ["integers, but also"], None, None)
            for row in ("#3,4", "---,---", "1e+05,1")
        ),
        (
            "src,dst\n" + "".join(f"{n},{n}\n" for n in range(200)) + "Total,200\n",
            ["'Total'"],
            None,
            None,
        ),
        ("1 2 New York\n2 3 Paris\n3 4 Rome\n", ["line 1 has 4 values"], None, None),
        ("dst,w\n1,5\n", ["source="], None, None),
        (
            'src\tdst\tw\n1\t2\t"big\n2\t3\tend"\n',
            ["quoted=False"],
            {"quoted": False},
            [(1, 2), (2, 3)],
        ),
        (
            "src,dst,t\n1,2,2024-07-01 12:00:00 BST\n",
            ["stand for several"],
            {"categories": ["t"]},
            [(1, 2)],
        ),
        ("src,dst,t\n1,2,24/01/13\n", ["date_format="], {"date_format": "%y/%m/%d"}, [(1, 2)]),
        ("src,dst,n\n1,2,9007199254740993\n2,3,0.5\n", ["would round"], None, None),
        ("src,dst\n1,2\n3,\n", ["on_missing='skip'"], {"on_missing": "skip"}, [(1, 2)]),
        ("src,dst\na,b\n#tag,bob,extra\n", ["line 3"], None, None),
        *(
            (
                f"src{mark}dst\na{mark}b\n# c{mark}d\n",
                ["line 3", "comments=False"],
                {"comments": False},
                [("a", "b"), ("# c", "d")],
            )
            for mark in ",\t"
        ),
        ('src,dst\na,5" disk\n% c,d\n', ["line 3", "like a comment"], None, None),
        ("ann\nbob,cy\ncy,bob\nbob,di\n", ["line 1 does not have 2"], None, None),
        ('src,dst\na,"b\nc,d\ne,f\n', ["quote is left open"], None, None),
    ],
)
def test_a_table_with_two_readings_is_refused(load, text, causes, settled_by, edges):
    with pytest.raises(graphtap.InvalidRequest) as refusal:
        load(text)
    assert all(cause in str(refusal.value) for cause in ["edges.csv", *causes]), refusal.value
    assert settled_by is None or pairs(load(text, **settled_by)) == edges


CHAIN = [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("text", "edges", "columns"),
    [
        ("follower,followee\n1,2\n", [(1, 2)], {}),
        *(
            (f"{names}\n1,2\n", [(1, 2)], {})
            for names in ("parent,child", "citing,cited", "user_a,user_b", "head,tail")
        ),
        ('note,src,dst\nhi,0,1\n"# Heading",1,2\n', CHAIN[:2], {"note": ["hi", "# Heading"]}),
        ('src,dst,t\n0, 1, "a,b"\n1, 2, 5" disk\n', CHAIN[:2], {"t": ["a,b", '5" disk']}),
        ("src,dst\n0,1,\n1,2,\n", CHAIN[:2], {}),
        ("#ml,#ai\nbob,#ai\nann,#ml\n", [("#ml", "#ai"), ("bob", "#ai"), ("ann", "#ml")], {}),
        ("src\tdst\na\t#\n#\tb\n", [("a", "#"), ("#", "b")], {}),
        ("src,dst,k\n0,1,(x)\n", CHAIN[:1], {"k": ["(x)"]}),
        ("user_to,user_from\n1,2\n", [(2, 1)], {}),
        (
            ":START_ID(P),:END_ID(P),:TYPE\n10,1,K\n20,2,L\n",
            [(10, 1), (20, 2)],
            {"TYPE": ["K", "L"]},
        ),
        ("src,dst,row\n0,1,7\n", [(0, 1)], {"row": [7]}),
        ("src,dst,v\n0,1,7\n", [(0, 1)], {"v": [7]}),
        ("source,target,subject\n0,1,7\n", [(0, 1)], {"subject": [7]}),
        ("src,dst,start,end\n0,1,7,8\n", [(0, 1)], {"start": [7], "end": [8]}),
        ('src,dst,"my\nweight"\n0,1,5\n1,2,6\n2,3,7\n', CHAIN, {"my\nweight": [5, 6, 7]}),
        ('src,dst,"my\nweight"\r\n0,1,5\r\n1,2,6\r\n2,3,7\r\n', CHAIN, {"my\nweight": [5, 6, 7]}),
        ("0 1\n1\t2\n2\t3\n", CHAIN, {}),
        ("0 1\n1\t2\n2 3\n", CHAIN, {}),
        ("0 1\r\n1 2\n2 3\r\n", CHAIN, {}),
        ("0 1\n1 2\n# more\n2 3\n", CHAIN, {}),
        ("src,dst\r\n0,1\n1,2\r\n2,3\r", CHAIN, {}),
        ("src,dst\n0,1\n  \n1,2\n2,3\n", CHAIN, {}),
        ("src\tdst\n0\t1\n  \n1\t2\n2\t3\n", CHAIN, {}),
        ("src,dst\n1,2.0\n2,3.0\n", CHAIN[1:], {}),
        ("% asym positive\n% 2 3 3\n1 2 5\n2 3 6\n", CHAIN[1:], {"weight": [5, 6]}),
    ],
)
def test_a_table_with_one_reading_loads(load, text, edges, columns):
    graph = load(text)
    assert pairs(graph) == edges
    assert {
        name: values(graph, name) for name in graph.schema.edges["node:edge:node"].columns
    } == columns


def test_named_columns_need_no_header(load):
    assert values(load("0,1,NaN\n1,2,0.5\n", columns=["src", "dst", "w"]), "w") == [NAN, 0.5]
    for options in ({}, {"delimiter": "::"}):
        graph = load(
            "1::10::5\n2::10::3\n", "r.dat", columns=["source", "target", "rating"], **options
        )
        assert (pairs(graph), values(graph, "rating")) == ([(1, 10), (2, 10)], [5, 3])


def test_a_separator_may_be_any_text(load):
    assert pairs(load("src§dst\n0§1\n", delimiter="§")) == [(0, 1)]


def test_konect_says_what_kind_its_graph_is(load):
    with pytest.raises(graphtap.InvalidRequest, match=r"bip.*\{edge_type: file\}"):
        load("% bip unweighted\n% 3 2 2\n1 1\n1 2\n2 1\n", "out.k")
    assert [nodes.count for nodes in load(None, {BUYS: "out.k"}).schema.nodes.values()] == [2, 2]
    assert load("% sym unweighted\n1 2\n2 3\n", "out.k").degrees().tolist() == [1, 2, 1]
    with pytest.raises(graphtap.InvalidRequest, match="the other tables do not"):
        load(None, {"n:a:n": "out.k", "n:b:n": "d.csv"}, {"d.csv": "src,dst\n1,2\n"})
    assert load(None, "out.k", undirected=False).degrees().tolist() == [0, 1, 1]


def test_neo4j_id_spaces_are_node_types(load):
    graph = load(":START_ID(A),:END_ID(B)\n1,1\n2,1\n")
    assert (graph.keys(type="A"), graph.keys(type="B")) == ([1, 2], [1])
    plain = load(":END_ID(Tag),:START_ID(Dataset)\n10,1\n20,2\n")
    for graph in (plain, load(None, {("Dataset", "has", "Tag"): "edges.csv"})):
        assert (graph.keys(type="Dataset"), pairs(graph)) == ([1, 2], [(1, 10), (2, 20)])
    with pytest.raises(graphtap.InvalidRequest, match="run from Dataset to Tag"):
        load(None, {("Tag", "of", "Dataset"): "edges.csv"})


def test_columns_that_are_named_as_the_types_are_the_ends_and_the_keys(load):
    assert pairs(load(None, {BUYS: "e.csv"}, {"e.csv": "item,user\n5,0\n6,0\n"})) == [
        (0, 5),
        (0, 6),
    ]
    files = {
        "a.csv": "user,item,n\n0,3,1\n",
        "b.csv": "n,shop,item\n2,7,3\n",
        "c.csv": "x,y,n\n0,7,4\n",
    }
    files |= {
        "u.csv": "user_id,age\n0,30\n",
        "i.csv": "price,itemId\n5,3\n",
        "s.csv": "code,m\n7,9\n",
    }
    edges = {BUYS: "a.csv", ("item", "in", "shop"): "b.csv"}
    edges["user", "at", "shop"] = Edges("c.csv", source="x", target="y")
    nodes = {"user": "u.csv", "item": "i.csv", "shop": Nodes("s.csv", key="code")}
    graph = load(None, edges, files, nodes=nodes)
    assert [pairs(graph, kind) for kind in edges] == [[(0, 3)], [(3, 7)], [(0, 7)]]
    assert [
        graph.take(c, type=t).item() for t, c in zip(nodes, ["age", "price", "m"], strict=True)
    ] == [30, 5, 9]


def test_a_node_table_with_no_header_loses_no_row(load):
    files = {"n.txt": "0 5\n1 7\n"}
    for options in ({}, {"node_id": "0", "allow_missing": True}):
        with pytest.raises(graphtap.InvalidRequest, match="columns="):
            load("src,dst\n0,1\n", files=files, nodes="n.txt", **options)
    assert load(None, nodes=Nodes("n.txt", columns=["id", "y"])).take("y").tolist() == [5, 7]


def test_parts_that_start_alike_may_each_have_a_header(load):
    files = {"p/0.csv": "author,paper\nann,p1\n", "p/1.csv": "author,paper\ncy,p2\n"}
    with pytest.raises(graphtap.InvalidRequest, match="a header or an edge"):
        load(None, {BUYS: "p"}, files)
    assert pairs(load(None, {BUYS: "p"}, header=True)) == [("ann", "p1"), ("cy", "p2")]
    with pytest.raises(graphtap.InvalidRequest, match="a header or a node"):
        load("src,dst\nann,ann\n", nodes=Nodes("p/0.csv", columns=["id", "c"]))


def test_every_doubt_is_named_at_once(load):
    files = {"a.csv": "p,q,r\n1,2,3\n", "b.csv": "1,2,3\n", "u.csv": "name,age\nann,3\n"}
    with pytest.raises(graphtap.InvalidRequest) as refusal:
        load(
            None,
            {BUYS: "a.csv", ("user", "rates", "item"): "b.csv"},
            files,
            nodes={"user": "u.csv"},
        )
    assert [line[:5] for line in str(refusal.value).splitlines()] == ["a.csv", "b.csv", "u.csv"]
    with pytest.raises(graphtap.InvalidRequest, match=r"(?s)decimal=.*date_format="):
        load("src;dst;w;t\n1;2;1,234;01/02/2024\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"drop": ["wieght"]}, "drop= names 'wieght'"),
        ({"time": "at"}, "time= names 'at'"),
        ({"on_missing": "drop"}, "on_missing: Input should be"),
        ({"dtypes": {"w": "float"}}, "none of"),
        ({"date_format": "%Q"}, "column 'w'.*%Q"),
        ({"nodes": 5}, "A table is a path"),
        ({"headers": True}, "no such option"),
    ],
)
def test_a_misspelt_option_is_refused(load, options, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        load("src,dst,w\n0,1,x\n", **options)
