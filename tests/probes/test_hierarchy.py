import pytest

from hyperbolic import probes
from hyperbolic.probes.data import tables

EDGES = [("oak", "tree"), ("elm", "tree"), ("ash", "tree"), ("tree", "plant"), ("fern", "plant")]
PLANTS = {"plant": [], **{child: [parent] for child, parent in EDGES}}


def rows(form="{child},{parent}"):
    return "".join(form.format(n=n, child=c, parent=p) + "\n" for n, (c, p) in enumerate(EDGES))


CLEAN, REVERSED = rows(), rows("{parent},{child}")


@pytest.fixture
def read(tmp_path):
    def read(text, columns=None):
        (tmp_path / "edges").write_bytes(text.encode())
        return probes.read_hierarchy(tmp_path / "edges", columns=columns)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "dog,animal\ndog,pet\nhot dog,dog\n",
        "\ufeffchild;parent\r\ndog;animal\r\n\r\ndog;pet\r\nhot dog;dog\r\ndog;pet\r\n",
        "Our zoo\nid1\tid2\tweight\ndog\tanimal\t1\ndog\tpet\t1\nhot dog\tdog\t1\n",
        'Parent,Child\n,animal\nanimal,dog\npet,dog\ndog,"hot dog"\n',
        "animal,\ndog,animal\ndog,pet\nhot dog,dog\npet,pet\n",
        'dog animal\ndog  pet\n"hot dog" dog\n',
    ],
)
def test_parents_come_before_their_children(read, text):
    expected = {"animal": [], "pet": [], "dog": ["animal", "pet"], "hot dog": ["dog"]}
    assert list(read(text).items()) == list(expected.items())


SAVED_AS = {
    "pandas' index": ",child,parent\n" + rows("{n},{child},{parent}"),
    "ids": "parent_id,child_id\n" + REVERSED,
    "names": "Parent name,Child name\n" + REVERSED,
    "camel case": "parentTaxon,childTaxon\n" + REVERSED,
    "one end named": "hypernym,species\n" + REVERSED,
    "the parent's id": "id,name,parent_id\n" + rows("{child},a {child},{parent}"),
    "no end named": "source,target\n" + CLEAN,
    "a header in a comment": "# Plants, by me\n# parent,child\n" + REVERSED,
    "comments": '# a 5" pot\n#\n#moss,plant\n' + CLEAN + "  # the end, at last\n",
    "prose in a comment": "# each child has a parent\n" + rows("{child} {parent}"),
    "a title": "My plants\n\n" + CLEAN,
    "a spreadsheet's title": "My plants,\n" + CLEAN,
    "a title with a comma": "Plants, May\nchild,parent\n" + CLEAN,
    "a repeated header": "child,parent\n" + CLEAN + "child,parent\n" + CLEAN,
    "spaces": rows(" {child}   {parent} "),
    "a space after the comma": rows('"{child}", "{parent}"'),
    "empty columns": rows(",{child},{parent},"),
    "NULL above the root": CLEAN + "plant,NULL\n",
    "the root alone": CLEAN + "plant\n",
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_hierarchy_reads_the_same_however_it_was_saved(read, way):
    assert read(SAVED_AS[way]) == PLANTS


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        (rows("{n}\t{child}\t{parent}"), (1, 2), ":1: which columns"),
        (rows("{child}\t_hypernym\t{parent}"), (0, 2), ":1: which columns"),
        (rows("{child},{parent},is_a"), (0, 1), ":1: which columns"),
        ("id,name,parent\n" + rows("{n},{child},{parent}"), ("name", "parent"), ":1: which col"),
        ("id,name,parent\n" + rows("{n},{child},{parent}"), (1, 2), ":1: which columns"),
        (REVERSED, (1, 0), "the parents seem to come first"),
        ("from,to\n" + REVERSED, (1, 0), "the parents seem to come first"),
        ("padre,hijo\n" + REVERSED, ("hijo", "padre"), "the parents seem to come first"),
        ("plant,parent\n" + CLEAN, ("plant", "parent"), ":1: the row could be a header or an edge"),
    ],
)
def test_what_is_ambiguous_is_refused_until_columns_settle_it(read, text, columns, cause):
    with pytest.raises(probes.InputError, match=f"{cause}.*`columns"):
        read(text)
    assert read(text, columns) == PLANTS


def test_columns_override_a_header(read):
    assert read("child,parent\n" + REVERSED, ("parent", "child")) == PLANTS


@pytest.mark.parametrize("header", ["parent,child", "parent,name"])
def test_a_headers_word_may_be_a_node(read, header):
    found = read(f"{header}\nperson,child\nperson,parent\nword,name\n")
    expected = {"child": ["person"], "parent": ["person"], "name": ["word"]}
    assert {name: own for name, own in found.items() if own} == expected


@pytest.mark.parametrize("edge", [("cat", "animal"), ("child.n.01", "parent.n.01")])
def test_a_first_edge_that_stands_apart_is_kept(read, caplog, edge):
    assert read(",".join(edge) + "\n" + CLEAN) == PLANTS | {edge[0]: [edge[1]], edge[1]: []}
    assert ":1: the row is read as an edge" in caplog.text


@pytest.mark.parametrize("name", ["{}", "node{}", "id {}"])
def test_numbered_nodes_are_no_header(read, name):
    zero, one, two = map(name.format, range(3))
    assert read(f"{one},{zero}\n{two},{one}\n") == {zero: [], one: [zero], two: [one]}


def test_names_that_each_have_a_row_may_differ_in_case_alone(read):
    found = read("Turkey,country\nturkey,bird\nAnkara,Turkey\n")
    assert (found["Turkey"], found["turkey"]) == (["country"], ["bird"])


def test_a_quoted_name_is_no_comment(read):
    assert read('"#oak","#tree"\n"#tree",\n') == {"#tree": [], "#oak": ["#tree"]}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("a,b\nb,c\nc,a\n", None, "in a circle: . → . → . → .$"),
        ("a,b\n,b\n", None, "edges:2: the child has no name"),
        ("child,parent\na,a\n", None, "no node has a parent"),
        ("child,parent\n", None, "no node has a parent"),
        ("# child,parent\n", None, "no row with a child and its parent"),
        ("", None, "no row with a child and its parent"),
        ("plant\ttree\tgrass\ntree\toak\telm\tash\n", None, ":1: which columns"),
        ("plant\ttree\tgrass\ntree\toak\telm\tash\n", (1, 0), ":2: the row has more cells"),
        (CLEAN + "oak, red,tree\n", None, ":6: the row has more cells"),
        ("child,parent\noak, red,tree\n", None, ":2: the row has more cells"),
        (",a,b\nc,d,b\n", None, ":2: the row has more cells"),
        (CLEAN + "fir tree\n", None, ":6: 'fir tree' is in no edge"),
        ("fir,tree\nchild,parent\n" + CLEAN, None, ":1: an edge is above the header"),
        ("1,0\n2,1.0\n", None, ":2: is '1.0' the node '1' of line 1"),
        (CLEAN + "fir,Tree\n", None, ":6: is 'Tree' the node 'tree' of line 1"),
        ("id,child,parent_id\n1,tree,\n2,oak,1\n", None, ":1: which columns"),
        ("oak,#tree\n#tree,plant\n", None, ":1: the name '#tree' starts as a comment does"),
        (CLEAN, (1, 2), ":1: no column is 2: it has 0: 'oak', 1: 'tree'"),
        (CLEAN, ("a", "b"), ":1: no column is 'a'"),
        (CLEAN, (0, 0), "one column twice"),
        (CLEAN, "ab", "takes two columns"),
    ],
)
def test_a_fault_is_named(read, text, columns, message):
    with pytest.raises(probes.InputError, match=message):
        read(text, columns)


def test_a_long_cycle_has_a_short_message(read):
    with pytest.raises(probes.InputError, match=r"circle: (\d+ → ){6}… \(20,000 nodes\)$"):
        read("".join(f"{n},{(n + 1) % 20_000}\n" for n in range(20_000)))


def test_the_limit_on_rows_holds(read, monkeypatch):
    monkeypatch.setattr(tables, "MOST_ROWS", len(EDGES))
    assert read("child,parent\n" + CLEAN) == PLANTS
    with pytest.raises(probes.InputError, match="more than 5 rows, the limit"):
        read(CLEAN + "fir,tree\n")
