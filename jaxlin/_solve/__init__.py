"""Minimising the objective, and differentiating the minimiser."""
