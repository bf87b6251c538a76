/* A mock of the binding in MPICH 4.2 and Open MPI 6, which no packaged MPI that the tests install has. */
#include <mpi.h>

void mpi_bcast_c_f08ts_(void *buffer, MPI_Count *count, MPI_Fint *type, MPI_Fint *root, MPI_Fint *comm, MPI_Fint *error) {
    *error = PMPI_Bcast_c(buffer, *count, MPI_Type_f2c(*type), *root, MPI_Comm_f2c(*comm));
}
