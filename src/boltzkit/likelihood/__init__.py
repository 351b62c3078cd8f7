"""Likelihoods, and how far each can be trusted."""
