"""Rows of a real SQLite file are deleted inside `auditing()`, by the route that SQLAlchemy takes."""

import subprocess
import sys
import tempfile
from pathlib import Path

import rlconform

MAKE = """import sqlite3, sys
sqlite3.connect(sys.argv[1]).executescript('create table t(x); insert into t values(1)')"""

with tempfile.TemporaryDirectory() as folder:
    database = Path(folder, "study.db")
    subprocess.run([sys.executable, "-c", MAKE, database], check=True)
    before = database.read_bytes()
    with rlconform.auditing():
        from sqlite3 import dbapi2  # first imported inside the block

        dbapi2.connect(database).executescript("delete from t")
    print("database changed:", database.read_bytes() != before)
