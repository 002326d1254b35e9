"""Start-up code for the fork server, which imports this module before any other.

`multiprocessing` offers no other hook there. Importing it changes the whole process, so nothing
else may import it.
"""

import gc
import os

# Leave the terminal's process group, or Ctrl-C would end the imports with a traceback.
os.setpgid(0, 0)
# Importing makes no garbage, and looking for some takes a fifth of its time.
gc.disable()
