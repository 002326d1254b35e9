"""The commands that talk to a server. They import none of its code, so that they start quickly.

`train`, `predict` and `resources` define the commands. The other modules serve them.
"""
