"""Find the communities of a network, their number, and how sure each node's is."""

import argparse
import sys

import jax
import networkx as nx

import sbmjax as sbm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", help="an edge list, GML, GraphML, Pajek or Matrix Market file")
parser.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
parser.add_argument("--source", help="the column of one end, by name or by position from 0")
parser.add_argument("--target", help="the column of the other end")
parser.add_argument("--ignore-weights", dest="weight", action="store_const", const=False, help="weight=False")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

if options.file is None:
    print("The characters of Les Miserables, linked when they share a chapter (Knuth, The Stanford GraphBase).\n")
    graph = sbm.as_graph(nx.les_miserables_graph())
else:
    source, target = (int(end) if end and end.isdigit() else end for end in (options.source, options.target))
    try:
        graph = sbm.read_graph(
            options.file, directed=False, weight=options.weight, header=options.header, source=source, target=target
        )
    except (OSError, ValueError) as error:
        sys.exit(f"{error}\nSee --help for these options.")

posterior = sbm.fit(sbm.DegreeCorrected(), graph, key=jax.random.key(options.seed))
print(posterior)

nodes = posterior.to_frame().assign(degree=graph.degrees)
print("\nThe best-connected nodes of the largest blocks:")
for block, members in nodes[nodes["block"] < 12].groupby("block"):
    print(f"  {block:>2}  {', '.join(map(repr, members.nlargest(5, 'degree').index.tolist()))}")
print("\nThe least certain nodes:")
print(nodes.nsmallest(5, "probability").to_string(float_format="{:.2f}".format))
