"""Order statistics, histograms, running extremes, distances and integrals."""

__all__: list[str] = []
