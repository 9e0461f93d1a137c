"""Parse a Pajek network with networkx, after normalising the syntax that networkx misreads.

`networkx.parse_pajek` needs a line and a unique label for every vertex, reads only the first section of ties,
and supports neither two modes nor adjacency lists.
"""

import re
from collections.abc import Iterator

import networkx as nx

MAX_VERTICES = 2**24
_DIRECTED_SECTIONS = ("arcs", "arcslist", "matrix")
_UNDIRECTED_SECTIONS = ("edges", "edgeslist")
_VERTEX_PATTERN = re.compile(r'(\d+)(?:\s+(?:"([^"]*)"|(\S+)))?(.*)')


def parse_pajek(text: str) -> nx.MultiGraph:
    """Return a graph on the vertex numbers, with their ``label`` and any ``bipartite`` attribute.

    Raises
    ------
    ValueError
        If ``text`` is not one network with one relation.
    """
    sections = [section for section in _split_sections(text) if section[0] != "network"]
    keywords = [keyword for keyword, *_ in sections]
    if unsupported_keywords := set(keywords) - {"vertices", *_DIRECTED_SECTIONS, *_UNDIRECTED_SECTIONS}:
        raise ValueError(f"the section *{min(unsupported_keywords)} is not supported; save the network alone")
    if keywords[:1] != ["vertices"] or keywords.count("vertices") > 1:
        raise ValueError("expected one *Vertices line, before the ties; for delimited text, pass separator=")
    (_, arguments, vertex_lines), *tie_sections = sections
    vertex_count, first_mode_count = (*map(int, arguments), 0, 0)[:2]
    if vertex_count > MAX_VERTICES:
        raise ValueError(f"*Vertices {vertex_count} exceeds the limit of {MAX_VERTICES:,}")
    nonempty_sections = [section for section in tie_sections if section[2]]
    relations = {
        arguments[0] for _, arguments, _ in nonempty_sections if arguments and arguments[0].startswith(":")
    }
    if len(relations) > 1:
        raise ValueError(f"it has the relations {', '.join(sorted(relations))}; save one of them alone")

    labels, attributes = {}, dict.fromkeys(range(1, vertex_count + 1), "")
    for line in vertex_lines:
        if (
            not (match := _VERTEX_PATTERN.fullmatch(line))
            or int(match[1]) not in attributes
            or int(match[1]) in labels
        ):
            raise ValueError(f"{line!r} does not begin with a new vertex number from 1 to {vertex_count}")
        labels[int(match[1])], attributes[int(match[1])] = match[2] or match[3], match[4]
    arcs: list[list[str]] = []
    edges: list[list[str]] = []
    for keyword, _, lines in nonempty_sections:
        ties = _expand_ties(keyword, lines, vertex_count, first_mode_count)
        (arcs if keyword in _DIRECTED_SECTIONS else edges).extend(ties)
    # Pajek writes an empty *Arcs section before *Edges. Arcs that all leave one mode have no direction to keep.
    is_directed = bool(arcs) or not (edges or set(keywords) & set(_UNDIRECTED_SECTIONS) or not tie_sections)
    if first_mode_count and len({int(arc[0]) <= first_mode_count for arc in arcs}) < 2:
        is_directed = False
    reverse_arcs = [
        [head, tail, *extra_fields] for tail, head, *extra_fields in edges if is_directed and head != tail
    ]
    graph = nx.parse_pajek(
        [
            f"*vertices {vertex_count}",
            *(
                f"{vertex_number} {vertex_number} {extra_fields}"
                for vertex_number, extra_fields in attributes.items()
            ),
            "*arcs" if is_directed else "*edges",
            *map(" ".join, arcs + edges + reverse_arcs),
        ]
    )
    for node, node_attributes in graph.nodes(data=True):
        if node_attributes.pop("id", None) is None:
            raise ValueError(f"a tie ends at {node!r}, which is not a vertex number from 1 to {vertex_count}")
        node_attributes["label"] = labels.get(int(node)) or node
        if first_mode_count:
            node_attributes["bipartite"] = int(int(node) > first_mode_count)
    return graph


def _split_sections(text: str) -> list[tuple[str, list[str], list[str]]]:
    """Return each section's keyword, arguments and lines, without comments and blank lines."""
    sections: list[tuple[str, list[str], list[str]]] = []
    for line in map(str.strip, text.split("\n")):
        if match := re.fullmatch(r"\*\s*(\w+)(.*)", line):
            sections.append((match[1].lower(), match[2].split(), []))
        elif sections and line and not line.startswith("%"):
            sections[-1][2].append(line)
    return sections


def _expand_ties(
    keyword: str, lines: list[str], vertex_count: int, first_mode_count: int
) -> Iterator[list[str]]:
    """Yield the fields of one line per tie: tail, head, and any weight and attributes."""
    if keyword == "matrix":
        row_count, column_count = first_mode_count or vertex_count, vertex_count - first_mode_count
        values = [float(value) for line in lines for value in line.split()]
        if len(values) != row_count * column_count:
            raise ValueError(f"*Matrix has {len(values)} values, not {row_count} by {column_count}")
        for index, value in enumerate(values):
            if value:
                row, column = divmod(index, column_count)
                yield [str(row + 1), str(first_mode_count + column + 1), str(value)]
        return
    for line in lines:
        tail, *fields = line.split()
        if keyword.endswith("list"):
            yield from ([tail, head] for head in fields)
        elif not fields:
            raise ValueError(f"the tie {line!r} has one end")
        elif len(fields) > 1 and "," in fields[1]:
            raise ValueError(f"the weight in {line!r} needs a decimal point, not a comma")
        else:
            yield [tail, *fields]
