"""How the benchmarks print a measurement."""

import statistics


def spread(values: list[float], digits: int) -> str:
    """The median and the quartiles."""
    low, middle, high = statistics.quantiles(values, method="inclusive")
    return f"{middle:9,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"
