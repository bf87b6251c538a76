! Marks regions of a Fortran program for hpcaudit. Without the probe, these calls do nothing.
!
!     use hpcaudit
!     call hpcaudit_start("solver")
!     ...
!     call hpcaudit_work(flops, bytes)    ! optional, in double precision: for `hpcaudit roofline`
!     call hpcaudit_stop("solver")
!
! Compile this file with your own. There is no library to link, except -ldl with glibc before 2.34.
module hpcaudit
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: hpcaudit_start, hpcaudit_stop, hpcaudit_work

  abstract interface
    subroutine region_callback(name, length) bind(c)
      import :: c_char, c_size_t
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: length
    end subroutine
    subroutine work_callback(flops, bytes) bind(c)
      import :: c_double
      real(c_double), value :: flops, bytes
    end subroutine
  end interface

  interface
    function dlsym(library, symbol) bind(c, name="dlsym")
      import :: c_char, c_funptr, c_ptr
      type(c_ptr), value :: library
      character(kind=c_char), intent(in) :: symbol(*)
      type(c_funptr) :: dlsym
    end function
  end interface

  type :: probe_function
    logical :: is_resolved = .false.
    type(c_funptr) :: address = c_null_funptr
  end type
  type(probe_function), save :: start_function, stop_function, work_function
  !$omp threadprivate(start_function, stop_function, work_function)

contains

  subroutine hpcaudit_start(name)
    character(*), intent(in) :: name
    call mark_region(start_function, "hpcaudit_probe_start" // c_null_char, name)
  end subroutine

  subroutine hpcaudit_stop(name)
    character(*), intent(in) :: name
    call mark_region(stop_function, "hpcaudit_probe_stop" // c_null_char, name)
  end subroutine

  subroutine hpcaudit_work(flops, bytes)
    real(c_double), intent(in) :: flops, bytes
    procedure(work_callback), pointer :: call_probe
    if (.not. resolve_symbol(work_function, "hpcaudit_probe_work" // c_null_char)) return
    call c_f_procpointer(work_function%address, call_probe)
    call call_probe(flops, bytes)
  end subroutine

  logical function resolve_symbol(cached, symbol)
    type(probe_function), intent(inout) :: cached
    character(*), intent(in) :: symbol
    if (.not. cached%is_resolved) then
      cached%address = dlsym(c_null_ptr, symbol)
      cached%is_resolved = .true.
    end if
    resolve_symbol = c_associated(cached%address)
  end function

  subroutine mark_region(cached, symbol, name)
    type(probe_function), intent(inout) :: cached
    character(*), intent(in) :: symbol, name
    procedure(region_callback), pointer :: call_probe
    if (.not. resolve_symbol(cached, symbol)) return
    call c_f_procpointer(cached%address, call_probe)
    call call_probe(name, int(len_trim(name), c_size_t))
  end subroutine

end module
