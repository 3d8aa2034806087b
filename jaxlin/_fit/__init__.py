"""From a problem to a `Fit`: the plan, the driver, statuses, and derivatives through the fit."""
