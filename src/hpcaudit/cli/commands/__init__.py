"""One module per command, named after it. It parses the arguments and calls into `workflows` or `api`.

A module's docstring is the command's help. It defines `add_arguments(parser)` and `execute(arguments)`, which
returns the exit code. Every module is imported for `--help`, so heavy imports belong inside `execute`.
"""
