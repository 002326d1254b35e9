"""Model families. `base` defines the interface, and each family has a folder of its own."""
