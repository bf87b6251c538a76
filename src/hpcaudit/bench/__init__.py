"""Benchmarks: repeated, interleaved timing of commands.

A suite or a command line becomes a `plan.BenchmarkPlan`. `session.run_plan` executes it through
`alternation.alternate` and appends each event to the journal. `summary.load_benchmark` computes the results from the
journal, whether or not the benchmark has finished.
"""
