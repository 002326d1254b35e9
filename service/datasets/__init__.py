"""Datasets: uploaded tables, with their stored files and their profiles."""
