"""Many fits at once: sweeps and the MLE-versus-MAP study."""
