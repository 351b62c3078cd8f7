"""Models as data: parameters and their formulas, with no sampling and no learning."""
