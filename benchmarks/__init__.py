"""Benchmarks of gradfit, alone and beside its peers. Run them with `make bench`.

Each measures what a user calls: a whole job, request or command, against a real server. None
imports gradfit's code, so `--gradfit` can point them at any other installation.
"""
