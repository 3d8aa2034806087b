"""Pytrees, lanes under `vmap`, stages and their compilation. Knows no mathematics."""
