"""The importer of likwid-perfctr and likwid-mpirun output."""
