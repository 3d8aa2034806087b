"""The methods that minimise a `Problem`, each in a file, and the parts that they share."""
