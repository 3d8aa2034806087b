"""Design matrices from a formula and a data frame: pandas, polars, pyarrow and others."""

from jaxlin._extras import needs

with needs("frames"):
    from jaxlin.frames._design import Design, design

__all__ = ["Design", "design"]
