"""The built-in priors, one a file."""
