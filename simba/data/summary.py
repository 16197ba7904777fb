"""Describes a prepared data set."""

import numpy as np
from tabulate import tabulate

from simba.data.dataset import UNLABELLED, Catalogue
from simba.data.groups import GROUP_TAG
from simba.data.pending import listed
from simba.data.readers.ntu import count_notes
from simba.data.splits import protocols


def summarise(catalogue: Catalogue) -> str:
    labels, lengths = catalogue.labels, catalogue.lengths
    groups = {"all": np.arange(len(labels)), **catalogue.splits}
    names = {**dict(enumerate(catalogue.classes)), UNLABELLED: "(no label)"}
    rows = [
        [names[label], *((labels[clips] == label).sum() for clips in groups.values())]
        for label in np.unique(labels)
    ]
    rows.append(["total", *map(len, groups.values())])
    lines = [
        f"{len(labels):,} clips: {catalogue.signature}",
        f"Frames: {lengths.min()} to {lengths.max()}, median {np.median(lengths):g}",
        *catalogue.notes,
        "",
        tabulate(rows, ["class", *groups], disable_numparse=[0]),
        "",
    ]
    tested = {name: pair for name, pair in protocols(catalogue).items() if len(pair[1])}
    for name, (train, test) in tested.items():
        copies = np.isin(catalogue.fingerprints[test], catalogue.fingerprints[train]).sum()
        lines.append(
            f"{copies} of {len(test)} {name and name + ' '}test clips also occur in training."
        )
    if not tested:
        lines.append("There is no test split, so training will hold one out. --test GLOB sets one.")
    if groups_named := catalogue.tags.get(GROUP_TAG):
        lines.append(f"Each of {len(set(groups_named)):,} groups stays on one side of a split.")
    lines += count_notes(catalogue)
    lines.append(f"Skipped {len(catalogue.skipped)} file(s).")
    lines.append(listed(catalogue.skipped, len(catalogue.skipped)))
    return "\n".join(lines).rstrip()
