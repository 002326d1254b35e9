"""Multilayer perceptrons: one plain network, or the default bagged ensemble."""
