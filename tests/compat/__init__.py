"""The compatibility tests. As a package, their conftest.py does not hide that of tests/e2e."""
import pathlib
import sys

# `python -m pytest` does this itself, but plain `pytest` does not.
sys.path.append(str(pathlib.Path(__file__).parents[2]))
