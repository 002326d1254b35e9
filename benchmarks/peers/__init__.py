"""The tools that gradfit is measured against. Each has an environment of its own."""
