! Serial initialisation, then an OpenMP stencil. Arguments: the grid's side, and the number of double steps.
module heat
  implicit none
contains
  subroutine relax(new, old, n)
    integer, intent(in) :: n
    real(8), intent(in) :: old(n, n)
    real(8), intent(inout) :: new(n, n)
    integer :: i, j
    !$omp parallel do
    do j = 2, n - 1
      do i = 2, n - 1
        new(i, j) = 0.25d0 * (old(i - 1, j) + old(i + 1, j) + old(i, j - 1) + old(i, j + 1))
      end do
    end do
  end subroutine
end module

program main
  use heat
  implicit none
  real(8), allocatable :: a(:, :), b(:, :)
  character(20) :: argument
  integer :: n, steps, i, j
  call get_command_argument(1, argument)
  read (argument, *) n
  call get_command_argument(2, argument)
  read (argument, *) steps
  allocate (a(n, n), b(n, n))
  do j = 1, n
    do i = 1, n
      a(i, j) = 2 + sin(0.01d0 * i * j)
    end do
  end do
  b = a
  do i = 1, steps
    call relax(b, a, n)
    call relax(a, b, n)
  end do
  print *, sum(a)
end program
