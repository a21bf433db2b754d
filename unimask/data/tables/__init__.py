"""Users' own node and edge tables: from files to a `Graph`.

`inputs` is the way in. `files` reads each format into a `TextTable`, and `build` takes two of them through `links`
(ids and ends), `node_columns` (label, split and leaks), `edge_columns` and `features`.
"""

from unimask.data.tables.inputs import from_files, from_frames, from_networkx

__all__ = ["from_files", "from_frames", "from_networkx"]
