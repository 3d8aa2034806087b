"""What is fitted: likelihoods, priors, models, and the checks on their inputs."""
