"""Runs a Python command many times, but pays for its imports only once.

`server` imports modules ahead of time, and forks a child for each job. The child runs the whole command,
unmodified, and finds those modules already loaded. `program` starts and ends the command as the interpreter
would. `preloading` imports a module in the server. `learning` watches a child, to find out which further
modules may be imported ahead.
"""
