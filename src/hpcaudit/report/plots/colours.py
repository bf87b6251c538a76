"""The CSS colour variables of page.css, by activity."""

COMPUTING = "Computing"
COLOURS = {
    "MPI": "a0",
    "OpenMP runtime": "a1",
    "I/O": "a2",
    COMPUTING: "a3",
    "GPU API": "a4",
    "Kernel": "a5",
    "Copy or memset": "a6",
}
