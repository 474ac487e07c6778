"""TFDS builders for data sets of head traces. Each example is one viewing; see `TraceBuilder`."""

from tfds_builders.base import RecordedBuilder
from tfds_builders.custom import Custom
from tfds_builders.david import David
from tfds_builders.jin2022 import Jin2022
from tfds_builders.nasrabadi import Nasrabadi
from tfds_builders.rcqoea import Rcqoea
from tfds_builders.shanghai import Shanghai
from tfds_builders.simulated import Simulated
from tfds_builders.trace_builder import TraceBuilder
from tfds_builders.tsinghua import Tsinghua

__all__ = [
    "RECORDED",
    "Custom",
    "David",
    "Jin2022",
    "Nasrabadi",
    "Rcqoea",
    "Shanghai",
    "Simulated",
    "TraceBuilder",
    "Tsinghua",
]

RECORDED: dict[str, type[RecordedBuilder]] = {
    builder.name: builder for builder in (Shanghai, Tsinghua, Nasrabadi, David, Jin2022, Rcqoea)
}
