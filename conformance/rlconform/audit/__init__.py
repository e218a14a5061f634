"""Judges training code that has no adapter, by putting probes in place of its environments.

`script.py` decides which runs a script needs, `child.py` is one of them, and `block.py` is the `with` door.
Both doors share a `Session`. `standin.py` puts a probe in a task's place, and `devices.py` keeps the code on
the CPU. `protection/` confines the process, and knows nothing of training. `language/` shrinks a language
model and finds its rewards.
"""
