"""Order statistics, histograms, running extremes, distances and integrals."""

from graphc.ops.api import other_forms
from graphc.ops.statistics.differences import cumulative_trapezoid, diff, trapezoid
from graphc.ops.statistics.distances import cdist, pdist, renorm
from graphc.ops.statistics.histograms import histogram, histogram_bin_edges, histogramdd
from graphc.ops.statistics.running import cummax, cummin, logcumsumexp, vander
from graphc.ops.statistics.summaries import mode, nanmean, nanmedian, nanquantile, nansum, quantile

# fmt: off
__all__ = [
    "cdist", "cummax", "cummin", "cumulative_trapezoid", "diff", "histogram", "histogram_bin_edges", "histogramdd",
    "logcumsumexp", "mode", "nanmean", "nanmedian", "nanquantile", "nansum", "pdist", "quantile", "renorm", "trapezoid",
    "vander",
]
# fmt: on
__all__ += other_forms(globals())
