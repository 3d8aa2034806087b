"""Factorisations, compensated arithmetic, L1 solvers and tolerances. Knows no model."""
