"""Pajek files.

NetworkX's own reader keys nodes by label, so it merges nodes whose labels are equal, as in the political blogs.
"""

import csv
import io
import re

import numpy as np
lazy import pandas as pd

from sbmjax.graphs.convert import usable_names
from sbmjax.graphs.records import EdgeRecords
from sbmjax.support.limits import require_graph_size

_SECTION = re.compile(r"^[ \t]*\*(\w+)(.*)$", re.MULTILINE)


def read_pajek(text: str) -> EdgeRecords:
    """Nodes are named by their labels if those are all different, and otherwise by their numbers, from 1."""
    _, *pieces = _SECTION.split(re.sub(r"(?m)^[ \t]*%.*$", "", text))
    sections = [(pieces[at].lower(), *pieces[at + 1 : at + 3]) for at in range(0, len(pieces), 3)]
    sections = [section for section in sections if section[0] != "network"]
    if not sections or sections[0][0] != "vertices" or not (count := re.match(r"\s*(\d+)", sections[0][1])):
        raise ValueError("The file is damaged or not Pajek: it must begin with *Vertices and their number.")
    num_nodes = int(count[1])
    require_graph_size(num_nodes)
    tables, one_way = [], []
    for kind, _, body in sections[1:]:
        if kind not in ("edges", "arcs", "edgeslist", "arcslist", "matrix"):
            break  # a project file goes on with partitions and vectors
        table = _read_links(kind, body, num_nodes)
        symmetric = kind == "matrix" and {*map(tuple, table)} == {*map(tuple, table[:, [1, 0, 2]])}
        tables.append(table[table[:, 0] <= table[:, 1]] if symmetric else table)
        one_way.append(np.full(len(tables[-1]), not symmetric and not kind.startswith("edges")))
    if not tables:
        raise ValueError("The file looks truncated: no *Edges or *Arcs section follows *Vertices.")
    links = np.concatenate(tables)
    ends = links[:, :2]
    if not np.all((ends >= 1) & (ends <= num_nodes) & (ends % 1 == 0)):
        raise ValueError(f"An edge is truncated or names a vertex out of range; *Vertices has 1 to {num_nodes}.")
    names = usable_names(_read_labels(sections[0][2], num_nodes), range(1, num_nodes + 1))
    arcs, columns = np.concatenate(one_way), {"weight": links[:, 2]}
    return EdgeRecords(ends.astype(np.int64) - 1, names, bool(arcs.any()), columns, "weight", two_way=~arcs)


def _read_labels(body: str, num_nodes: int) -> list[str] | None:
    lines = filter(None, (line.strip().replace("\t", " ") for line in body.split("\n")))
    labels = {row[0]: row[1] for row in csv.reader(lines, delimiter=" ", skipinitialspace=True) if len(row) > 1}
    return [labels.get(str(number + 1), "") for number in range(num_nodes)] if len(labels) == num_nodes else None


def _read_links(kind: str, body: str, num_nodes: int) -> np.ndarray:
    """A row per link: two vertex numbers and a weight."""
    try:
        if kind == "matrix":
            matrix = np.array(body.split(), float).reshape(num_nodes, num_nodes)
            return np.column_stack([np.argwhere(matrix) + 1, matrix[matrix != 0]])
        if kind.endswith("list"):
            rows = [line.split() for line in body.split("\n")]
            return np.array([(row[0], end, 1) for row in rows for end in row[1:]], float).reshape(-1, 3)
        # Lines differ in length, so a first one of three fields sets the width; drawing options may follow the weight.
        table = pd.read_csv(io.StringIO(f"from to weight\n{body}"), sep=r"\s+", usecols=range(3), index_col=False)
        weights = pd.to_numeric(table["weight"], errors="coerce").fillna(1)
        return np.column_stack([table[["from", "to"]].to_numpy(float), weights])
    except ValueError as error:
        raise ValueError(f"Its *{kind.title()} section is truncated or damaged ({error}).") from None
