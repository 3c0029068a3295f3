"""The Gibbs sampler over supports."""
