"""When graphc was imported, and from which folder or archive. `runtime/own_code.py` compares the files with this."""

import os
import time

IMPORT_TIME = time.time_ns()
PLACE: str = getattr(__spec__.loader, "archive", None) or os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
STATUS = os.stat(PLACE)
