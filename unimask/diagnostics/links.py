"""What `inspect` can show of the link task."""

import logging
from dataclasses import replace

from unimask.data import Split
from unimask.data.links import LinkGraph
from unimask.diagnostics.subject import Subject

log = logging.getLogger(__name__)


def on_training_edges(subject: Subject) -> Subject:
    """The graph that the encoder sees, whose nodes have no labels."""
    assert isinstance(subject.graph, LinkGraph) and subject.split is not None
    log.warning(
        "For links, inspect shows the size and cost of the encoder's masks on the training edges. It cannot show "
        "which mask suits the task, the masks of model.link, or what a run has learned."
    )
    seen = subject.graph.with_links(subject.split.train.numpy())
    return replace(subject, graph=seen, split=Split(seen.labelled, seen.labelled, seen.labelled, subject.split.name))
