"""The model registry: trained models, with their names, versions and aliases."""
