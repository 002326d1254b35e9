"""Single values: how cells are cleaned, and how their text becomes a number, a date or a level."""
