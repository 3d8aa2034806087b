"""`tune`: its criteria, where it searches, the searches, and what it reports at a limit."""
