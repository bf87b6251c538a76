"""What changed between two results. `changes` compares metrics; the other modules pair those of one kind of result."""
