"""Starts the k210-host recogniser at power-up."""

import os
import sys

# MaixPy finds a module in /flash only from there. An SD card that mounts late takes the board away from it, once.
os.chdir("/flash")
try:
    import k210_app
except (ImportError, OSError):
    if os.getcwd() == "/flash":
        raise
    sys.modules.pop("k210_app", None)
    os.chdir("/flash")
    import k210_app

k210_app.run()
