"""Packing several token sequences into one, so that what they begin with is computed once."""

from collections.abc import Sequence

import torch
from torch import Tensor

ROOT = -1  # stands for the parent of a sequence's first token


class TokenTree:
    """A prefix tree of token sequences. A node is an index into its lists.

    The nodes go through a language model as one sequence. If each attends only to its ancestors,
    and has its depth as its position, then each gets the output that it would have got alone.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._node_by_parent_and_token: dict[tuple[int, int], int] = {}

    def add(self, sequence: Sequence[int]) -> list[int]:
        """Add a sequence, sharing the nodes of any that begins alike. Return each token's node."""
        nodes = []
        node = ROOT
        for depth, token in enumerate(sequence):
            key = (node, token)
            if key not in self._node_by_parent_and_token:
                self._node_by_parent_and_token[key] = len(self.tokens)
                self.tokens.append(token)
                self.parents.append(node)
                self.depths.append(depth)
            node = self._node_by_parent_and_token[key]
            nodes.append(node)
        return nodes

    def visibility(self) -> Tensor:
        """Return a (nodes, nodes) mask, whose row for a node marks itself and its ancestors."""
        visible = torch.eye(len(self.tokens), dtype=torch.bool)
        for node, parent in enumerate(self.parents):  # A parent comes before its children.
            if parent != ROOT:
                visible[node] |= visible[parent]
        return visible
