! Each of two ranks sends rank + 1 integers to the other, on a communicator in reverse order.
program ring
  use mpi_f08
  implicit none
  integer :: rank, out(2) = 0
  integer, asynchronous :: received(2)
  type(MPI_Comm) :: reversed
  type(MPI_Request) :: requests(2)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed)
  call MPI_Isend(out, rank + 1, MPI_INTEGER, rank, 3, reversed, requests(1))
  call MPI_Irecv(received, 2, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call MPI_Finalize()
end program
