"""The tools that gradfit is measured against."""
