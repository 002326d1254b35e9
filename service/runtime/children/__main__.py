"""A nursery, and once it has forked, a child."""

import gc
import os
import pkgutil
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from models.errors import GradfitError
from service.errors import as_outage
from service.runtime.children.nursery import serve_forks
from service.runtime.children.processes import on_parent_exit

# Small requests come first when the cores are busy.
NICENESS = 5


def answer_calls(pipe: Connection) -> None:
    while True:
        function, arguments = pipe.recv()
        try:
            function = pkgutil.resolve_name(function) if isinstance(function, str) else function
            pipe.send((function(*arguments), None))
        except GradfitError as error:
            pipe.send((None, error))
        except Exception as error:
            pipe.send((None, as_outage(error) or RuntimeError(traceback.format_exc())))
        del arguments


def live_as_child(pipe: Connection, warm_up: str) -> None:
    on_parent_exit(lambda: os._exit(0))
    with suppress(OSError):  # on Linux, be the first to go when memory runs out
        Path("/proc/self/oom_score_adj").write_text("1000")
    pipe.send(os.getpid())
    pkgutil.resolve_name(warm_up)()
    gc.freeze()  # or a full collection walks all of torch, now and then, for a tenth of a second
    gc.enable()
    answer_calls(pipe)


descriptor, warm_up = sys.argv[1:]
os.nice(NICENESS)
gc.disable()  # importing makes no garbage, and looking for some takes a fifth of its time
if sys.platform == "linux":  # macOS's libraries do not survive a fork
    pkgutil.resolve_name(warm_up)
    gc.freeze()
with suppress(EOFError, ConnectionError):
    if own_pipe := serve_forks(socket.socket(fileno=int(descriptor))):
        live_as_child(own_pipe, warm_up)
os._exit(0)
