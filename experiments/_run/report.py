"""Writes a workdir's report, and an index from which `experiments.score` can write it again."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import pydantic

from experiments._run.workdir import Workdir
from fovjax._runtime import files
from fovjax.evaluation import breakdown, stored
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.results import Result
from fovjax.report.page import Context, write_report

INDEX_VERSION = 3


class Index(pydantic.BaseModel):
    """What the last report was made of.

    Attributes:
        names: The models in it, whose results are stored.
        conditions: How the windows of each test set were taken and scored, by the set's name.
        context: The rest of the report, such as the protocol's name and the data sets' credits.
    """

    names: Sequence[str]
    conditions: stored.Conditions
    context: Context


def read_index(workdir: Workdir) -> Index | None:
    """Return what a workdir's last report was made of, or None if there has been none."""
    if not workdir.index.exists():
        return None
    return files.read_record(workdir.index, Index, INDEX_VERSION, {1: _from_version_1})


def write(
    workdir: Workdir,
    results: Sequence[Result],
    conditions: stored.Conditions,
    context: Context,
    extras: Extras,
) -> None:
    """Write the report, its index, `results.csv` and the other tables, and print the main ones.

    The results must have been stored. One that has no scores, or lacks one of the `extras`, gets a
    notice in the report.
    """
    index = {"names": [x.name for x in results], "conditions": conditions}
    fields = {"format_version": INDEX_VERSION, **index, "context": context._asdict()}
    files.write_text(workdir.index, json.dumps(fields))
    shown, notices = [], []
    for result in results:
        if result.members and not result.scores:
            notices.append(
                f"{result.name} is left out. Its scores are for other test windows or alphas, and "
                "it cannot be scored again by this command."
            )
            continue
        shown.append(result)
        if missing := extras.missing(result):
            notices.append(
                f"{result.name} has no scores for {' or '.join(missing)}, because this command "
                "cannot score it again. Run the command that scored it, with these eval settings."
            )
    logging.getLogger(__name__).info("Writing the report")
    breakdown.write(workdir.path, shown, context.protocol)
    print(write_report(workdir.path, shown, context._replace(notices=notices)))
    print(f"\nReport: {workdir.path / 'report.html'}")


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Migrate an index of version 1, which stores the context as a list."""
    names = ("protocol", "credits", "config", "waiting", "notices")
    return fields | {"context": dict(zip(names, fields["context"], strict=True))}
