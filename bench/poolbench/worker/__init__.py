"""The child processes that check and time kernels.

This package needs only the standard library and torch, and uses relative imports alone, so that it runs
under any interpreter; only a `*_peer` module, loaded when that peer is asked for, needs its own library.
The rest of poolbench imports nothing from it but `protocol`, `sessions` and `cores`.
"""
