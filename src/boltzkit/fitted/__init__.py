"""Fitted models as plain objects, and what they can say about users' rows."""
