"""A model and its data as methods see them: the rows, the packed parameters, and curvature."""
