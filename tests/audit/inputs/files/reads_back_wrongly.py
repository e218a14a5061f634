"""Ordinary reads that work under python and go wrong under the audit's file protection."""

import sqlite3
import sys
from pathlib import Path

import torch

if sys.argv[1:] == ["prepare"]:
    torch.save(torch.zeros(1), "old.pt")
    Path("data").mkdir()
    Path("data/notes.txt").write_text("kept")
    sqlite3.connect("runs.db").executescript("create table t(x); insert into t values(1)")
    sys.exit()


def mapped(name):
    torch.save(torch.ones(1), name)
    return torch.load(name, mmap=True)


def linked():
    Path("link").symlink_to("data")
    return Path("link/notes.txt").read_text()


def read_only_database():
    return sqlite3.connect("file:runs.db?mode=ro", uri=True).execute("select x from t").fetchall()


for read in (lambda: mapped("old.pt"), lambda: mapped("new.pt"), linked, read_only_database):
    try:
        print(read())
    except Exception as error:
        print(repr(error))
