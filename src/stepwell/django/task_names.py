"""How a task's job is named and found. This module works on Django 5 too."""

import re

PREFIX = "task:"
"""A task's job has this and the task's `module_path` as the name of its worker."""

RESULT_ID = re.compile(r"([0-9]{1,18})(?:-[0-9a-f]{32})?")
"""A result's id. Its group is the job's id."""
