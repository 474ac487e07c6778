"""Tells from what a command printed, and when, how its time was spent.

A command is thus timed from outside, and the same code can time another release of fovjax.
"""

import collections
import itertools
import re
import statistics

from experiments.benchmarks.process import Transcript

TOTAL, BESIDE_TRAINING = "total", "all but the training steps"

# What a command prints as each stage begins.
_STAGES = {
    "preparing data": r": preparing ",
    "waiting for a compilation": r": compiling a sweep",
    "training": r"step/s|s/step",
    "scoring and export": r": scoring",
    "report": r"Writing the report",
}
_TRAINING_BAR = re.compile(r"([^\r\n]+): +\d+%\|[^|]*\| (\d+)/(\d+) \[[^\]]*(?:step/s|s/step)")


def seconds_by_stage(transcript: Transcript) -> dict[str, float]:
    """Return a command's seconds under `TOTAL`, and those of each stage if it has several.

    For a command that trains, `BESIDE_TRAINING` is the total less each sweep's steps at its median
    pace. The median leaves out most of the slowdown while the next model compiles beside it.
    """
    stages, stage, last = collections.defaultdict[str, float](float), "starting", 0.0
    for time, text in transcript:
        stages[stage] += time - last
        begun = [(x.start(), name) for name in _STAGES for x in re.finditer(_STAGES[name], text)]
        stage, last = max(begun)[1] if begun else stage, time
    seconds = {TOTAL: last} | (stages if len(stages) > 1 else {})
    if paces := seconds_per_step(transcript):
        training = sum(steps * statistics.median(each) for (_, steps), each in paces.items())
        seconds[BESIDE_TRAINING] = last - training
    return seconds


def seconds_per_step(transcript: Transcript) -> dict[tuple[str, int], list[float]]:
    """Return how long a step took in each round of training, by a sweep's name and total steps."""
    first_shown = collections.defaultdict[tuple[str, int], dict[int, float]](dict)
    for time, text in transcript:
        for name, step, steps in _TRAINING_BAR.findall(text):
            first_shown[name, int(steps)].setdefault(int(step), time)
    return {
        sweep: [(times[b] - times[a]) / (b - a) for a, b in itertools.pairwise(times)]
        for sweep, times in first_shown.items()
        if len(times) > 1
    }
