"""Sums over rows, factorisations and compensated arithmetic. Knows no model."""
