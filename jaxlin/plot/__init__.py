"""Pictures of data, fits, objectives and sweeps, on matplotlib.

Every function draws on `ax`, or on a new figure if there is none, and returns the axes. None
changes a global style. A fit that failed is marked and named in the legend, never left out.
`COLORS` is the palette, which colour-blind readers can tell apart.

Examples:
    >>> import jaxlin as jl
    >>> X, y = [[1], [2], [4]], [1, 3, 3]
    >>> line = jl.Params([0.57], 1.0)
    >>> jl.plot.regression(line, X, y, residuals=True).get_ylabel()
    'y'
"""

from jaxlin.plot._calibration import calibration
from jaxlin.plot._canvas import COLORS
from jaxlin.plot._classification import boundary
from jaxlin.plot._diagnostics import diagnostics
from jaxlin.plot._estimates import coefficients, convergence
from jaxlin.plot._functions import cross_entropy, loss_curves, sigmoid
from jaxlin.plot._path import regularization_path
from jaxlin.plot._regression import plane, regression
from jaxlin.plot._studies import study, study_outcomes
from jaxlin.plot._surfaces import loss_surface, prior_and_likelihood
from jaxlin.plot._sweeps import sweep_curve, sweep_heatmap

__all__ = [
    "COLORS",
    "boundary",
    "calibration",
    "coefficients",
    "convergence",
    "cross_entropy",
    "diagnostics",
    "loss_curves",
    "loss_surface",
    "plane",
    "prior_and_likelihood",
    "regression",
    "regularization_path",
    "sigmoid",
    "study",
    "study_outcomes",
    "sweep_curve",
    "sweep_heatmap",
]
