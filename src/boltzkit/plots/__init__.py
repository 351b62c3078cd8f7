"""Figures of models and their samples. Each function returns a Matplotlib figure."""

from .comparisons import marginals, moments, principal_components
from .images import filters, image_grid
from .report import write_report
from .sequences import contact_map, coupling_map, mutation_map, sequence_logo, weight_logo
from .spins import activity, network, specific_heat
from .training import learning_curves

__all__ = [
    "activity",
    "contact_map",
    "coupling_map",
    "filters",
    "image_grid",
    "learning_curves",
    "marginals",
    "moments",
    "mutation_map",
    "network",
    "principal_components",
    "sequence_logo",
    "specific_heat",
    "weight_logo",
    "write_report",
]
