"""A switch for each heuristic that no parameter turns off. docs/ablations.md measures them."""

from typing import NamedTuple


class Heuristics(NamedTuple):
    l2_search: bool = True
    l1_trials: bool = True
    gap_penalty: bool = True
    collapse_check: bool = True
    warm_start: bool = True
    site_pair_prior: bool = True
    rebalancing: bool = True
    pruning: bool = True
    revival: bool = True
    smoothing: bool = True
    sparse_start: bool = True
    cubic_decay: bool = True
    spin_scaling: bool = True
    reweighting: bool = True
    deep_slowing: bool = True
    deep_l2_search: bool = True
    deep_sparse_start: bool = True
    narrow_pretraining: bool = True
    halved_upper_weights: bool = True


active = Heuristics()  # benchmarks/ablation.py swaps this.
