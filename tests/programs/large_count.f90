! Calls the large-count form of mpi_f08's MPI_Bcast by its linker name. The marks are as in every_call.c.
program large_count
  use mpi, only: MPI_BYTE, MPI_COMM_WORLD, MPI_Init, MPI_Finalize
  implicit none
  integer :: error, step
  real(8) :: buffer(100) = 0
  call MPI_Init(error)
  do step = 1, 3
    call MPI_Bcast_c_f08ts(buffer, 800_8, MPI_BYTE, 0, MPI_COMM_WORLD, error) ! MPI_Bcast 6 2400 2400
  end do
  call MPI_Finalize(error)
end program
