"""What a file does not state and has to be guessed: types, notations, and which rows are data."""
