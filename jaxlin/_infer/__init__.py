"""What follows from a fit: predictions, uncertainty and the choice of prior."""
