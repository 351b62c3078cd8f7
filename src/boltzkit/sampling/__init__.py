"""Samplers and approximate inference."""
