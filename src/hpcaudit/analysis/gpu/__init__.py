"""GPU kernels, copies, collectives and device efficiency."""
