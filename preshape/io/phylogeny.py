"""Phylogenies from Newick or Nexus text, matched to the specimens of a dataset."""

import re
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from preshape.errors import InputError
from preshape.io.context import format_items

MAX_TIPS = 5000


class Phylogeny(NamedTuple):
    """A rooted tree whose nodes are in preorder, so that a parent precedes its children.

    Attributes:
        parents: Each node's parent; -1 for the root.
        lengths: The length of the branch above each node.
        labels: Each tip's name; empty for an internal node.
        column: What holds each specimen's tip: ``specimen``, ``group`` or a covariate.
    """

    parents: Int[np.ndarray, " nodes"]
    lengths: Float[np.ndarray, " nodes"]
    labels: list[str]
    column: str

    @classmethod
    def parse(cls, text: str, columns: dict[str, Any]) -> Phylogeny:
        """The one tree in ``text``, matched to whichever of ``columns`` holds most of its tips' names.

        Raises:
            InputError: The tree is malformed or lacks branch lengths, or a tip or a specimen has no match.
        """
        import dendropy

        schema = "nexus" if text.lstrip().upper().startswith("#NEXUS") else "newick"
        text = text if schema == "nexus" else text.rstrip().removesuffix(";") + ";"
        try:
            trees = dendropy.TreeList.get(data=text, schema=schema, preserve_underscores=True)
        except (dendropy.utility.error.DataParseError, ValueError, RecursionError) as error:
            raise InputError(f"the tree is not valid {schema.title()}: {error}") from None
        if len(trees) != 1:
            raise InputError(f"there are {len(trees)} trees; give one, such as their consensus")
        nodes = {node: index for index, node in enumerate(trees[0].preorder_node_iter())}
        labels = [node.taxon.label if node.is_leaf() and node.taxon else "" for node in nodes]
        tips = {_normalize_label(label): label for label in labels if label}
        if not 3 <= len(tips) <= MAX_TIPS:
            raise InputError(f"the tree has {len(tips):,} named tips; it needs from 3 to {MAX_TIPS:,}")
        lengths = np.array([0, *(node.edge_length for node in list(nodes)[1:])], float)
        if (is_invalid := ~(np.isfinite(lengths) & (lengths >= 0))).any():
            name = labels[is_invalid.argmax()] or "an internal node"
            raise InputError(f"the tree's branch above {name} has a missing or negative length")
        column = max(columns, key=lambda name: len(tips.keys() & set(map(_normalize_label, columns[name]))))
        tree = cls(np.array([nodes.get(node.parent_node, -1) for node in nodes]), lengths, labels, column)
        values = {_normalize_label(value): str(value) for value in columns[column]}
        unmatched = [
            f"{description} {format_items(repr(first[key]) for key in first if key not in second)}"
            for description, first, second in (("no specimen for the tips", tips, values), ("no tip for", values, tips))
            if first.keys() - second.keys()
        ]
        if unmatched:
            raise InputError(f"matching the tree to the column {column!r}, there is {' and '.join(unmatched)}")
        return tree

    def find_tips(self, species: Any) -> Int[np.ndarray, " n"]:
        """The node of each of ``species``."""
        tips = {_normalize_label(label): node for node, label in enumerate(self.labels) if label}
        if unmatched := dict.fromkeys(repr(str(name)) for name in species if _normalize_label(name) not in tips):
            raise InputError(f"the tree has no tip for {format_items(unmatched)}")
        return np.array([tips[_normalize_label(name)] for name in species])

    def compute_covariance(self, tips: Int[np.ndarray, " tips"]) -> Float[np.ndarray, "nodes tips"]:
        """The covariance of every node with ``tips`` under Brownian motion: the length of their shared path."""
        is_ancestor = np.arange(len(self.parents))[:, None] == tips
        for node in range(len(self.parents) - 1, 0, -1):
            is_ancestor[self.parents[node]] |= is_ancestor[node]
        covariance = is_ancestor * self.lengths[:, None]
        for node in range(1, len(self.parents)):
            covariance[node] += covariance[self.parents[node]]
        return covariance


def _normalize_label(label: Any) -> str:
    return re.sub(r"[\s_]+", " ", str(label)).strip().casefold()
