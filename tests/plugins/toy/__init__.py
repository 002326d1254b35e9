"""A package from outside gradfit, which adds a model family, a feature kind and a loss to it."""

ENTRY_POINTS = """
[gradfit.families]
neighbours = toy.family:NeighboursFamily

[gradfit.family_settings]
neighbours = toy.settings:NeighboursSettings

[gradfit.feature_encoders]
word_count = toy.features:WordCountEncoder

[gradfit.losses]
log_cosh = toy.losses:LogCosh
"""
