"""One question a script. Run each from the repository root: `python -m experiments.<name>`."""
