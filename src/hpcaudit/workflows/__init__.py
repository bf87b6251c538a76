"""What the commands do once their arguments are parsed: each combines a procedure with its progress and its report."""
