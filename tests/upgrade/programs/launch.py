"""SOURCE -m MODULE ... or SOURCE FILE ...: runs that, if stepwell is imported from SOURCE."""

import runpy
import sys
from pathlib import Path

import stepwell

source, target, *arguments = sys.argv[1:]
imported = Path(stepwell.__file__).parents[1]
if imported.resolve() != Path(source).resolve():
    sys.exit(f"stepwell was imported from {imported}, not from {source}")

if target == "-m":
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
else:
    sys.argv = [target, *arguments]
    sys.path[0] = str(Path(target).parent)
    runpy.run_path(target, run_name="__main__")
