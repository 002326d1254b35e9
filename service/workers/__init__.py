"""The workers that are alive, and their devices."""
