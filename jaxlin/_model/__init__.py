"""What is fitted: likelihoods, priors and models."""
