"""Special functions that keep their digits, and their derivatives', where JAX's own cancel."""
