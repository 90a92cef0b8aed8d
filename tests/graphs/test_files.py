import bz2
import gzip
import lzma
import re
import zipfile
from compression import zstd

import networkx as nx
import numpy as np
import pytest
import scipy.io

import sbmjax as sbm
from tests.oracles import edge_set, named_edges

NUMBERS = {frozenset(pair) for pair in [(1, 2), (2, 3), (1, 3), (3, 10)]}
WORDS = {frozenset(pair) for pair in [("Ann", "Bo"), ("Bo", "Cy"), ("Ann", "Cy"), ("Cy", "NA")]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="graph.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sbm.read_graph(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "|", ", ", "   "])
@pytest.mark.parametrize(("rows", "edges"), [("1/2\n2/3\n1/3\n3/10", NUMBERS), ("Ann/Bo\nBo/Cy\nAnn/Cy\nCy/NA", WORDS)])
@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "{}\n\n\n",
        "\ufeffsource/target\n{}\n",
        "FROM/TO\n\n{}",
        "# a comment, with commas\n% another\n{}\n# the end",
        "Friends\n\nnode_1/node_2\n{}",
        "Who knows whom, 2024\nSource/Target\n{}",
        "Friends//\n//\nSource/Target/\n{}\n//\n",
        "source/target\n{0}\nsource/target\n{0}",
    ],
)
def test_edge_lists_as_people_save_them(read, form, rows, edges, separator):
    assert named_edges(read(form.format(rows).replace("/", separator))) == edges


@pytest.mark.parametrize(
    "text",
    [
        "1,2\r\n2,3\r\n1,3\r\n3,10\r\n",
        "1 2\r2 3\r1 3\r3 10",
        '"1","2"\n"2","3"\n"1","3"\n"3","10"',
        "citing,cited\n1,2\n2,3\n1,3\n3,10",
        "My network\nciting cited\n1 2\n2 3\n1 3\n3 10",
        ",a,b\n0,1,2\n1,2,3\n2,1,3\n3,3,10",
        '"from" "to"\n"1" 1 2\n"2" 2 3\n"3" 1 3\n"4" 3 10',
        "row,col,value\n1,2,1\n2,3,1\n1,3,1\n3,10,1",
        "id,friend,weight\n1,2,1\n2,3,1\n1,3,1\n3,10,1",
        "node1,node2,start,end\n1,2,50,60\n2,3,50,70\n1,3,60,70\n3,10,70,80",
        "source,target,tags\n1,2,x;y\n2,3,x;y\n1,3,x;y\n3,10,x;y",
        "id,weight,target,source\n0,1,1,2\n1,1,2,3\n2,1,1,3\n3,1,3,10",
        "1.000000e+00 2.0\n2.0 3.0\n1.0 3.0\n3.0 1.000000e+01",
        "1;2;0,5\n2;3;1,5\n1;3;2\n3;10;1",
        "1 2 0,5\n2 3 1,5\n1 3 2,0\n3 10 1,0",
        "1 2 {}\n2 3 {'weight': 2, 'colour': 'red'}\n1 3 {}\n3 10 {}",
        "%sym unweighted\n  1\t2  \n2 3 # strong\n#4 5\n1\t3\n3\t10",
        "1 2 1 1700000000\n2 3 1 1700000001\n1 3 1 1700000002\n3 10 1 1700000003",
    ],
)
def test_other_spellings_of_one_edge_list(read, text):
    assert named_edges(read(text)) == NUMBERS


def test_names_stay_as_written(read):
    graph = read('source,target\n#jax,C#\n"Doe, J",#jax\nnan,<b>\n')
    assert list(graph.names) == ["#jax", "C#", "Doe, J", "nan", "<b>"]
    assert list(read("007,7\n7,8").names) == ["007", "7", "8"]
    assert read("1,2\n" * 2000 + "007,7\n").num_nodes == 4
    assert list(read("10 7\n7 1000000").names) == [7, 10, 1_000_000]


def test_an_ambiguous_first_row_needs_header(read):
    text = "person,friend\nAnn,Bo\nBo,Cy\n"
    with pytest.raises(ValueError, match="header=True"):
        read(text)
    assert (read(text, header=True).num_edges, read(text, header=False).num_edges) == (2, 3)
    assert read("person,friend,years\nAnn,Bo,1\nCy,Di,2\n").num_edges == 2
    assert read("Ann,Bo,1\nCy,Di,2\n").num_edges == 2
    assert read("Ann,Bo,NA\nCy,Di,1\nDi,Ed,2", header=False, weight=False).num_edges == 3
    assert read("Ann,Bo,\nCy,Di,friend\nDi,Ed,work", header=False).num_edges == 3
    assert read("a,b\nb,c\nc,a\n1,2\n2,3\n3,1").num_edges == 6
    assert read("0,1\n5,6\n6,7", header=True).num_edges == 2
    assert read("# a comment\n0,1\n5,6\n6,7", header=True).num_edges == 2


def test_columns_and_nodes_can_be_given(read):
    text = "year,Writer,Reader\n2020,b,a\n2021,a,c\n"
    graph = read(text, source="writer", target=2, nodes=["a", "b", "c", "alone"])
    assert (list(graph.names), edge_set(graph)) == (["a", "b", "c", "alone"], {(0, 1), (0, 2)})
    with pytest.raises(ValueError, match="'c' is in the file but not in nodes="):
        read(text, source=1, target=2, nodes=["a", "b"])


def test_weights_are_reported_or_must_be_settled(read):
    assert "2 edges; weights in the third column unused" in repr(read("0,1,2.5\n1,2,1.0\n"))
    with pytest.raises(ValueError, match="weight=False"):
        read("0,1,2.5\n1,2,1.0\n2,3,0\n")
    assert read("0,1,2.5\n1,2,1.0\n2,3,0\n", weight=False).num_edges == 3


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma), ("zst", zstd)])
def test_compressed_files(read, suffix, module):
    packed = module.compress(b"1,2\n2,3\n1,3\n3,10\n")
    assert named_edges(read(packed, f"graph.csv.{suffix}")) == NUMBERS
    with pytest.raises(ValueError, match="truncated"):
        read(packed[:-9], f"graph.csv.{suffix}")


def test_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "graph.zip", "w") as archive:
        archive.writestr("folder/edges.csv", "1,2\n2,3\n1,3\n3,10\n")
    assert named_edges(sbm.read_graph(tmp_path / "graph.zip")) == NUMBERS


@pytest.mark.parametrize("write", [nx.write_gml, nx.write_graphml, nx.write_pajek])
def test_formats_are_known_by_content_and_refused_when_truncated(tmp_path, read, write):
    original = nx.Graph(map(sorted, WORDS))
    original.add_node("left alone")
    write(original, tmp_path / "graph")
    graph = sbm.read_graph(tmp_path / "graph")
    assert (list(graph.names), named_edges(graph)) == (list(original), WORDS)
    with pytest.raises(ValueError, match="truncated"):
        read((tmp_path / "graph").read_text()[:70])


def test_matrix_market(tmp_path, read):
    scipy.io.mmwrite(tmp_path / "graph.mtx", nx.to_scipy_sparse_array(nx.path_graph(4)))
    assert edge_set(sbm.read_graph(tmp_path / "graph.mtx")) == {(0, 1), (1, 2), (2, 3)}
    with pytest.raises(ValueError, match="truncated"):
        read((tmp_path / "graph.mtx").read_text()[:-6])


def test_equal_labels_do_not_merge_nodes(read):
    pajek = read('*vertices 3\n1 "a"\n2 "a"\n3 "b"\n*EDGES\n1 2\n2 3 1 c Red\n')
    assert (list(pajek.names), pajek.num_edges) == ([1, 2, 3], 2)
    nodes = 'node [ id 4 label "a" ] node [ id 5 label "a" ]'
    gml = read(f"graph [ {nodes} edge [ source 4 target 5 ] edge [ source 5 target 4 ] ]")
    assert (list(gml.names), gml.num_edges) == ([4, 5], 1)


@pytest.mark.parametrize("links", ["*Edgeslist\n2 1 3\n", "*Matrix\n0 1 0\n1 0 1\n0 1 0\n", "*Arcs\n*Edges\n1 2\n3 2"])
def test_pajek_sections(read, links):
    assert edge_set(read(f"% made by hand\n*Network path\n*Vertices 3\n{links}")) == {(0, 1), (1, 2)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("# nothing\n\n", "empty"),
        ("source,target\n", "no edges|no nodes"),
        ("1,2\n2,3\n3", "truncated"),
        ("1,2\n2,3\n3,\n4,5", "missing node"),
        ("1,2\n2,3\nNA,1\n4,5", "missing node"),
        ("1,2\n2,3\n3,4\nTotal,3", "total"),
        ("from,to\nAnn,Bo\nDoe, J,Ann\nBo,Cy", "quote names"),
        ("#REF!,1\n1,2\n2,3\n3,4\n4,5", "damaged cell"),
        (",1\n1,2\n2,3\n3,4\n4,5", "missing node"),
        ("from,to\ngo,to\nto,school", "header=True"),
        ("alice,bob,\ncarol,dave,friend\ndave,erin,work", "header=True"),
        ("5 4\n0 1\n1 2\n2 3\n3 4", "header=True"),
        ("A pp B\nA pp C\nB pp C", "source="),
        ("".join(f"{900 + i // 2} {i % 5} {(i + 1) % 5}\n" for i in range(12)), "source="),
        ("(0, 0) (0, 1)\n(0, 1) (1, 1)", "quote names"),
        ("1\n2\n3\n", "one column|no edges"),
        ("0,1,1\n1,0,0\n1,0,0", "adjacency matrix"),
        ("7\tp1\t|\tp2\n8\tp2\t|\tp3\n9\tp1\t|\tp3\n", "source="),
        ("1,2\n2,3".encode("utf-16"), "UTF-8"),
        ("1,2\n2,3".encode("utf-16-le"), "UTF-8"),
        ("*Vertices 2\n*Edges\n1 3\n", "out of range"),
        ("*Vertices 2\n*Edges\n1 2\n1", "truncated"),
        ("*Vertices 1000000000000\n*Edges\n1 2\n", "too large"),
        ("%%MatrixMarket matrix coordinate pattern general\n1000000000000 1000000000000 1\n1 2\n", "too large"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 2\n", "square"),
        ("graph [ " + "a [ " * 5000, "nested over"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_files_are_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    "file",
    [
        "ca-grqc/CA-GrQc.txt",
        "celegans-neural/celegansneural.gml",
        "cora/cora.cites",
        "dolphins/dolphins.net",
        "email-enron/Email-Enron.txt",
        "email-eu-core/email-Eu-core.txt",
        "facebook-ego/facebook_combined.txt",
        "facebook-pages/facebook_edges.csv",
        "football/football.gml",
        "karate/karate.mtx",
        "lesmis/lesmis.gml",
        "lesmis/counts.tsv",
        "polblogs/polblogs.net",
        "polbooks/polbooks.gml",
        "southern-women/davis.net",
    ],
)
def test_published_files_give_their_cleaned_graphs(networks, file):
    graph, edges = (
        sbm.read_graph(networks / file, directed=False),
        np.loadtxt((networks / file).parent / "edges.tsv", int),
    )
    assert graph.num_nodes == edges.max() + 1
    assert edge_set(graph) == set(map(tuple, edges.tolist()))


def test_published_files_in_another_numbering(networks):
    by_name = sbm.read_graph(networks / "lesmis/miserables.graphml", directed=False)
    assert nx.vf2pp_is_isomorphic(by_name.to_networkx(), sbm.read_graph(networks / "lesmis/edges.tsv").to_networkx())
    file = networks / "pubmed/Pubmed-Diabetes.DIRECTED.cites.tab"
    with pytest.raises(ValueError, match="source="):
        sbm.read_graph(file)
    for header in True, False:
        assert sbm.read_graph(file, source=1, target=3, header=header).num_edges == 44_324
    graphs = sbm.read_graph(file, source=1, target=3), sbm.read_graph(networks / "pubmed/edges.tsv")
    neighbor_degrees = [sorted(graph.neighbor_sum(graph.degrees).tolist()) for graph in graphs]
    assert neighbor_degrees[0] == neighbor_degrees[1]


@pytest.mark.parametrize("top", ["", "\ufeff", "Friends\n\n# of 2024\nSource,Target\n", 'The 12" map\nsource,target\n'])
def test_a_file_that_is_read_on_several_cores_gives_the_same_graph_and_errors(read, top):
    edges = np.random.default_rng(0).integers(50_000, size=(600_000, 2))
    rows = [f"{source},{target}\n" for source, target in edges.tolist()]
    assert (read(top + "".join(rows)).to_scipy() != sbm.Graph.from_edges(edges).to_scipy()).nnz == 0
    # The file is cut into pieces, one of which must begin after the long row.
    rows[300_000] = " " * 5_000_000 + "1,2\n3,4,5\n"
    with pytest.raises(ValueError, match="differ in length") as refusal:
        read(top + "".join(rows))
    first, offset = map(int, re.findall(r"line (\d+)", str(refusal.value)))
    assert first + offset - 1 == top.count("\n") + 300_002
