program nested_lock
  use omp_lib
  integer(omp_nest_lock_kind) :: lock
  call omp_init_nest_lock(lock)
  call omp_set_nest_lock(lock)
  call omp_unset_nest_lock(lock)
  print '(a)', 'ok'
end program
