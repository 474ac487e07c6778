"""Defines the table that `fovjax.evaluate` returns."""

import functools
from collections.abc import Sequence
from typing import Any

import pandas as pd

from fovjax.errors import InputError, OptionError
from fovjax.evaluation import breakdown, intervals
from fovjax.evaluation.results import COLUMNS, Result, all_rows


class ResultTable(pd.DataFrame):
    """A pandas `DataFrame` with the rows of `results.csv`, which can also give finer tables.

    The finer tables have every member's scores with the whole audience, in every metric but those
    of tiles and plans. A selection of rows is a plain `DataFrame`, so call these methods first and
    select from what they return.

    Attributes:
        results: The sums for each video, of which the tables and a report are made.
    """

    _metadata = ["results", "_protocol"]  # noqa: RUF012
    results: list[Result]
    _protocol: str

    @classmethod
    def of(cls, results: Sequence[Result], protocol: str) -> "ResultTable":
        """Return the table of some results that were scored under the protocol of this name."""
        table = cls(all_rows(results, protocol), columns=COLUMNS)
        table.results, table._protocol = list(results), protocol
        return table

    def by_video(self, by_second: bool = False) -> pd.DataFrame:
        """Return each model's mean of each metric on each video.

        Args:
            by_second: Give a row for each lead time, in place of the mean over all of them up to
                the member's horizon.

        Returns:
            A table with the columns `video`, `metric`, `alpha`, `value` and `weight`, beside those
            that name the model. `weight` is the number of valid seconds (or instants) that `value`
            is the mean of, so the weighted mean over videos is the overall score.
        """
        rows = functools.partial(breakdown.of_videos, by_second=by_second)
        return pd.concat(breakdown.tables(self.results, self._protocol, rows), ignore_index=True)

    def by_window(self) -> pd.DataFrame:
        """Return each model's value of each metric, in each valid second of each window.

        Returns:
            A table with the columns `video`, `viewer`, `viewing`, `time`, `second`, `metric`,
            `alpha` and `value`, beside those that name the model. `viewing` is 0 for a viewer's
            first pass through the video, and 1 for the second. `time` is the second of video at
            which the window's future begins, and `second` is the lead time, up to the member's
            horizon. The plain mean of the values is the overall score.

        Raises:
            InputError: If `fovjax.evaluate` was not given `per_window=True`.
        """
        if not (blocks := [*breakdown.tables(self.results, self._protocol, breakdown.of_windows)]):
            cause = "The scores of single windows were not kept. Call fovjax.evaluate with"
            raise OptionError(cause, "per_window", True)
        return pd.concat(blocks, ignore_index=True)

    def differences(self, reference: str, audience: int | None = None) -> pd.DataFrame:
        """Return each model's scores minus those of one model, with 95% confidence intervals.

        An interval says how much the difference could change with other videos and other viewers.
        It is of the mean over the models' seeds, and does not allow for training them again.

        Args:
            reference: The name of the model to subtract.
            audience: Give 0 to compare the models without other viewers.

        Returns:
            A table with a row for each other model and metric. `low` and `high` bound the
            `difference`, from `videos` videos and `viewers` viewers. `covers` is "new videos and
            new viewers", or names only one kind if there is just one of the other. All models are
            compared over the lead times up to `seconds`.

        Raises:
            InputError: If no model has that name.
        """
        rows = intervals.against(self.results, reference, audience)
        return pd.DataFrame(rows, columns=intervals.COLUMNS)


def results_and_protocol(scores: Any) -> tuple[list[Result], str]:
    """Return the results behind a user's table, and the name of their protocol.

    Raises:
        InputError: If it is not a `ResultTable`.
    """
    if not isinstance(results := getattr(scores, "results", None), list):
        raise InputError(
            "This needs the very table that fovjax.evaluate returned, because a copy or a "
            "selection of its rows lacks the scores of each video. To leave a model out, call "
            "fovjax.evaluate without it."
        )
    return results, scores["protocol"].iloc[0]
