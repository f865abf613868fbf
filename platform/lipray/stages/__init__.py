"""The stages of a job, distributed by Ray."""

import os

# Ray Data reads these once, when it is imported, which every stage does after this file has run.
os.environ.setdefault("RAY_DATA_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("RAY_DATA_USE_DATASOURCE_V2", "0")  # V2 starts eight actors for every read
