# Two Julia functions with known CPU times, one of them on a task's own stack. Prints the times as JSON.
function read_cpu_time_s()
    time = zeros(Int64, 2)
    ccall(:clock_gettime, Cint, (Cint, Ptr{Int64}), 3, time)
    return time[1] + time[2] / 1e9
end

@noinline function compute_long(count)
    total = 0.0
    for index in 1:count
        total += sqrt(index + total * 1e-30)  # compute_long
    end
    return total
end

@noinline function sort_copies!(values, count)
    for _ in 1:count
        values[1] = sort(values)[2]  # sort_copies!
    end
end

@noinline function run_task(values, count)
    sort_copies!(values, count)
    return values[1]
end

function measure_time_s(kernel, count)
    kernel(1)
    start_s = read_cpu_time_s()
    kernel(count)
    return read_cpu_time_s() - start_s
end

values = rand(100_000)
long_s = measure_time_s(compute_long, 40_000_000)
sort_s = measure_time_s(count -> fetch(@async run_task(values, count)), 100)
println("""{"compute_long": $long_s, "sort_copies!": $sort_s}""")
