"""Compiling here and running on another machine, through the user's own `ssh`."""
