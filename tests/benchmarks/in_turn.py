"""Several measurements in one process, which saves the tests its imports. This has no JAX."""


def in_turn(measurements):
    """Yield the rows of each measurement, under the name that is its key."""
    for name, measurement in measurements.items():
        yield from ({"work": name} | row | {"of": name} for row in measurement())
