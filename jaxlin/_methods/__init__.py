"""Ways to minimise a `Problem`, one a file. `method.py` has the protocol that they follow."""
