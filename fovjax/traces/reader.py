"""Former home of `fovjax.tables.reader`. It goes once nothing imports it."""

from fovjax.tables.reader import Reading, read, read_traces
from fovjax.traces.trace import as_viewings

__all__ = ["Reading", "as_viewings", "read", "read_traces"]
