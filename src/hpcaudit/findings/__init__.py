"""What to fix first. `ranking.find_findings` applies the rules in `rules/` to the analysis of a run."""
