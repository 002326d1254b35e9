"""Plots of jobs and models, as SVG or PNG.

A route hands its request to a function of `renderers`, which runs in a pool process. That function
gathers the data, and has one of the `*_charts` modules draw it on a `Canvas`.
"""
