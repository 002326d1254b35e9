"""Warm child processes, for work that may crash, hog the interpreter or have to be killed."""

from service.runtime.children.child import Child, ChildDiedError, ChildPool
from service.runtime.children.nursery import Nursery
from service.runtime.children.processes import CHILD_ENVIRONMENT, on_parent_exit, start_process

__all__ = [
    "CHILD_ENVIRONMENT",
    "Child",
    "ChildDiedError",
    "ChildPool",
    "Nursery",
    "on_parent_exit",
    "start_process",
]
