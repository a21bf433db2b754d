"""What is costly to build on each graph of a collection: built once, kept on disk, and only joined for a batch."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from unimask import disk_cache, origins
from unimask.masks import partitions, sparse
from unimask.masks.algebra import Algebra
from unimask.masks.attributed import AttributedGraph
from unimask.masks.builder import Builder, Known
from unimask.masks.copies import Copies
from unimask.masks.encodings import Encoding, MaskEncoding
from unimask.masks.nodesets import Metis, NodeSet, Rings
from unimask.masks.topology import place_in_graph

Arrays = dict[str, np.ndarray]


class Ragged(NamedTuple):
    """Rows that stand graph after graph."""

    values: np.ndarray
    offsets: np.ndarray  # [graphs + 1]

    def sizes(self, graphs: np.ndarray) -> np.ndarray:
        return self.offsets[graphs + 1] - self.offsets[graphs]

    def take(self, graphs: np.ndarray) -> np.ndarray:
        sizes = self.sizes(graphs)
        return self.values[np.repeat(self.offsets[graphs], sizes) + place_in_graph(sizes)]


class Prepared:
    """The encodings, and the members of such node sets as parts and rings, of all the graphs of a collection.

    Masks are left to each batch: building `A` for a batch takes no longer than joining its graphs' would.
    """

    def __init__(
        self,
        algebra: Algebra,
        sets: Mapping[str, NodeSet],
        encodings: Iterable[Encoding],
        pieces: Iterable[AttributedGraph],
        seed: int,
    ) -> None:
        """`pieces` are the collection's graphs in order, some thousands at a time."""
        self.algebra = algebra
        self.seed = seed
        self.sets = {name: nodes for name, nodes in sets.items() if _is_costly(nodes)}
        self.encodings = [encoding for encoding in encodings if isinstance(encoding, MaskEncoding)]
        self.tables: dict[str, Ragged] = {}
        built = [self._kept_or_built(piece) for piece in pieces] if self.sets or self.encodings else []
        for key in dict.fromkeys(key for piece in built for key in piece if not key.endswith("/sizes")):
            sizes = np.concatenate([piece[f"{key}/sizes"] for piece in built])
            self.tables[key] = Ragged(_moved(built, key), sparse.offsets(sizes))

    def take(self, graphs: np.ndarray, nodes: np.ndarray) -> Known:
        """For a batch of these graphs, which have so many nodes each."""
        known = Known({}, {}, {})
        first_nodes = sparse.offsets(nodes)
        for name in self.sets:
            counts = self.tables[f"counts/{name}"]
            members = self.tables[f"members/{name}"]
            indices = members.take(graphs) + np.repeat(first_nodes[:-1], members.sizes(graphs))
            indptr = sparse.offsets(counts.take(graphs))
            known.sizes[name] = counts.sizes(graphs)
            known.members[name] = sparse.from_sorted(indptr, indices, (len(indptr) - 1, int(first_nodes[-1])))
        for number, encoding in enumerate(self.encodings):
            known.derived[encoding.key] = {
                name: torch.from_numpy(self.tables[f"encoding {number}/{name}"].take(graphs))
                for name in self._sets_of(encoding)
            }
        return known

    def _sets_of(self, encoding: MaskEncoding) -> list[str]:
        return sorted({name for pair in self.algebra.pairs(encoding.over) for name in pair})

    def _kept_or_built(self, piece: AttributedGraph) -> Arrays:
        name = self._name_on_disk(piece)
        if name is None:
            return self._build(piece)
        path = disk_cache.folder() / "collections" / f"{name}.bin"
        if kept := disk_cache.read(path):
            return dict(np.load(io.BytesIO(kept), allow_pickle=False))
        arrays = self._build(piece)
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        disk_cache.write(path, content.getvalue())
        return arrays

    def _build(self, piece: AttributedGraph) -> Arrays:
        builder = Builder(self.algebra, piece, seed=self.seed)
        first_nodes = sparse.offsets(piece.topology.sizes)
        arrays = {}
        for name in self.sets:
            members = builder.members(name)
            sizes = builder.sizes(name)
            entries = np.diff(members.indptr[sparse.offsets(sizes)])
            arrays[f"counts/{name}"] = np.diff(members.indptr)
            arrays[f"counts/{name}/sizes"] = sizes
            arrays[f"members/{name}"] = (members.indices - np.repeat(first_nodes[:-1], entries)).astype(np.int32)
            arrays[f"members/{name}/sizes"] = entries
        for number, encoding in enumerate(self.encodings):
            columns = encoding.encode(builder, piece.x)
            for name in self._sets_of(encoding):
                arrays[f"encoding {number}/{name}"] = columns.get(name, torch.zeros(0, encoding.count)).numpy()
                arrays[f"encoding {number}/{name}/sizes"] = builder.sizes(name)
        return arrays

    def _name_on_disk(self, piece: AttributedGraph) -> str | None:
        """A hash of all that the arrays follow from. None where that is more than the edges and our own code."""
        expressions = [encoding.over for encoding in self.encodings]
        terms = [self.algebra.term(expression) for expression in expressions]
        sets = self.sets | self.algebra.sets(*expressions)
        all_terms = [*terms, *(term for name, term in self.algebra.pair_terms.items() if name in sets)]
        parts = [*sets.values(), *(function for term in all_terms for function in term.functions)]
        if any(part.reads_attributes for part in parts) or not all(p.built_in() for p in (*parts, *self.encodings)):
            return None
        recipe = (
            origins.PACKAGE_DIGEST_AT_IMPORT,
            partitions.partitioner(),
            self.seed if any(self.algebra.dependencies(term).on_seed for term in terms) else None,
            [(name, nodes.identity) for name, nodes in sets.items()],
            [(encoding.by, encoding.count) for encoding in self.encodings],
            expressions,
            self.algebra.masks,
            piece.topology.graphs,
        )
        digest = hashlib.sha256(repr(recipe).encode())
        digest.update(np.ascontiguousarray(piece.topology.sizes, np.int64).data)
        digest.update(np.ascontiguousarray(piece.topology.edge_index, np.int64).data)
        return digest.hexdigest()[:32]


def _moved(pieces: list[Arrays], key: str) -> np.ndarray:
    """The pieces' arrays as one. Each is let go once it is copied, so that they are never held twice."""
    like = pieces[0][key]
    joined = np.empty((sum(len(piece[key]) for piece in pieces), *like.shape[1:]), like.dtype)
    start = 0
    for piece in pieces:
        rows = piece.pop(key)
        joined[start : start + len(rows)] = rows
        start += len(rows)
    return joined


def _is_costly(nodes: NodeSet) -> bool:
    return isinstance(nodes, Metis | Rings | Copies) or not (nodes.takes_batches or nodes.reads_labels)
