"""Figures of models and their samples. Each function returns a Matplotlib figure."""

from .comparisons import marginals, moments, principal_components
from .images import filters, image_grid
from .report import write_report
from .sequences import contact_map, coupling_map, mutation_map, sequence_logo, weight_logo
from .training import learning_curves

__all__ = [
    "contact_map",
    "coupling_map",
    "filters",
    "image_grid",
    "learning_curves",
    "marginals",
    "moments",
    "mutation_map",
    "principal_components",
    "sequence_logo",
    "weight_logo",
    "write_report",
]
