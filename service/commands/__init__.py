"""The commands that talk to a server. They import none of its code, so that they start quickly."""
