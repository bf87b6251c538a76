/* The node's CPU topology and sensors. The first process on each node reads them. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "core/process.h"
#include "core/source.h"
#include "core/syscall.h"
#include "core/thread.h"
#include "output/writer.h"

enum { PATH_BYTES = 384, LINE_BYTES = 64 };

static enum { UNDECIDED, READS_NODE, SKIPS_NODE } role;
static const char *sysfs_root;
static uint64_t next_poll_age_ns;

static struct sensor {
    char path[PATH_BYTES], name[2 * LINE_BYTES];
    bool is_energy;
    uint64_t scale;                /* to microjoules or millidegrees */
    uint64_t range, last_reading;  /* an energy counter wraps around to 0 at `range` */
    uint64_t value, first_ns, last_ns;
} sensors[64];
static size_t sensor_count;

static uint16_t core_of_cpu[MAX_CPUS], numa_node_of_cpu[MAX_CPUS]; /* plus 1, so that 0 is unknown */

static bool reset_node(void) {
    role = UNDECIDED;
    sensor_count = next_poll_age_ns = 0;
    sysfs_root = getenv("HPCAUDIT_SYSFS") ? getenv("HPCAUDIT_SYSFS") : "/sys";
    return true;
}

static char *read_line(const char *directory, const char *name, char line[LINE_BYTES]) {
    char path[PATH_BYTES];
    read_file(JOIN_STRINGS(path, directory, "/", name), line, LINE_BYTES);
    *strchrnul(line, '\n') = 0;
    return line;
}

static bool is_digit(char character) { return character >= '0' && character <= '9'; }

/* opendir would allocate, which the writer thread cannot do. */
static void for_each_entry(const char *root, const char *suffix, void (*visit)(const char *directory, const char *name)) {
    char directory[PATH_BYTES], entries[1024] __attribute__((aligned(8)));
    int descriptor = raw_syscall(SYS_openat, AT_FDCWD, JOIN_STRINGS(directory, root, suffix), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return;
    for (long bytes; (bytes = raw_syscall(SYS_getdents64, descriptor, entries, sizeof entries)) > 0;) {
        const struct {
            uint64_t inode, offset;
            uint16_t bytes;
            char type, name[];
        } *entry;
        for (long offset = 0; offset < bytes; offset += entry->bytes) {
            entry = (const void *)(entries + offset);
            if (entry->name[0] != '.') visit(directory, entry->name);
        }
    }
    raw_syscall(SYS_close, descriptor);
}

static void add_sensor(const char *directory, const char *file, const char *name, struct sensor sensor) {
    char line[LINE_BYTES];
    if (sensor_count == ARRAY_LENGTH(sensors) || !*read_line(directory, file, line)) return;
    JOIN_STRINGS(sensor.path, directory, "/", file);
    JOIN_STRINGS(sensor.name, name);
    sensors[sensor_count++] = sensor;
}

static void add_powercap_zone(const char *directory, const char *zone) {
    char path[PATH_BYTES], line[LINE_BYTES], name[2 * LINE_BYTES];
    uint64_t range = parse_unsigned(read_line(JOIN_STRINGS(path, directory, "/", zone), "max_energy_range_uj", line), 10);
    JOIN_STRINGS(name, read_line(path, "name", line), " (", zone, ")");
    add_sensor(path, "energy_uj", name, (struct sensor){.is_energy = true, .scale = 1, .range = range});
}

static void add_hwmon_chip(const char *directory, const char *chip) {
    /* Reading other chips, such as those of disks, can take many milliseconds. */
    static const char *const CPU_DRIVERS[] = {"coretemp", "k10temp", "zenpower", "cpu_thermal", "amd_energy", NULL};
    char path[PATH_BYTES], line[LINE_BYTES], name[2 * LINE_BYTES];
    if (!starts_with_any(read_line(JOIN_STRINGS(path, directory, "/", chip), "name", line), CPU_DRIVERS)) return;
    add_sensor(path, "temp1_input", JOIN_STRINGS(name, line, " (", chip, ")"), (struct sensor){.scale = 1});
}

static void add_cray_counter(const char *directory, const char *file) {
    if (strstr(file, "energy")) add_sensor(directory, file, file, (struct sensor){.is_energy = true, .scale = 1000000});
    if (strstr(file, "_temp")) add_sensor(directory, file, file, (struct sensor){.scale = 1000});
}

/* The index in a name such as "cpu12", or -1. */
static long parse_index(const char *prefix, const char *name) {
    if (!starts_with(name, prefix) || !is_digit(name[strlen(prefix)])) return -1;
    uint64_t index = parse_unsigned(name + strlen(prefix), 10);
    return index < MAX_CPUS ? (long)index : -1;
}

static void add_cpu(const char *directory, const char *name) {
    char path[PATH_BYTES], line[LINE_BYTES];
    long cpu = parse_index("cpu", name);
    if (cpu < 0) return;
    if (*read_line(JOIN_STRINGS(path, directory, "/", name), "topology/thread_siblings_list", line))
        core_of_cpu[cpu] = parse_unsigned(line, 10) + 1;
    numa_node_of_cpu[cpu] = parse_index("node", get_basename(directory)) + 1;
}

static void add_numa_node(const char *directory, const char *name) {
    char suffix[LINE_BYTES];
    if (parse_index("node", name) >= 0) for_each_entry(directory, JOIN_STRINGS(suffix, "/", name), add_cpu);
}

static bool claim_node(void) {
    char path[sizeof process.output_directory + sizeof process.host + 16];
    JOIN_STRINGS(path, process.output_directory, "/.", process.host, ".node");
    int descriptor = raw_syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return descriptor >= 0 && raw_syscall(SYS_close, descriptor) == 0;
}

static void decide_role(void) {
    role = claim_node() ? READS_NODE : SKIPS_NODE;
    if (role == SKIPS_NODE) return;
    for_each_entry(sysfs_root, "/devices/system/node", add_numa_node);
    if (!core_of_cpu[0]) for_each_entry(sysfs_root, "/devices/system/cpu", add_cpu);
    for_each_entry(sysfs_root, "/class/powercap", add_powercap_zone);
    for_each_entry(sysfs_root, "/class/hwmon", add_hwmon_chip);
    for_each_entry(sysfs_root, "/cray/pm_counters", add_cray_counter);
}

static void read_sensor(struct sensor *sensor) {
    char line[LINE_BYTES];
    if (!read_file(sensor->path, line, sizeof line) || !is_digit(line[0])) return;
    uint64_t reading = parse_unsigned(line, 10) * sensor->scale;
    if (!sensor->is_energy)
        sensor->value = MAX(sensor->value, reading);
    else if (sensor->first_ns && (reading >= sensor->last_reading || sensor->range))
        sensor->value += reading - sensor->last_reading + (reading < sensor->last_reading ? sensor->range : 0);
    sensor->last_reading = reading;
    sensor->last_ns = read_clock_ns(CLOCK_MONOTONIC);
    if (!sensor->first_ns) sensor->first_ns = sensor->last_ns;
}

static void poll_sensors(const char *path UNUSED, bool precedes_summary) {
    if (!precedes_summary && get_process_age_ns() < next_poll_age_ns) return;
    next_poll_age_ns = get_process_age_ns() + writer_get_period_ns() / 2;
    if (role == UNDECIDED) decide_role();
    for (struct sensor *sensor = sensors; sensor < sensors + sensor_count; sensor++) read_sensor(sensor);
}

static void put_node(struct table_writer *out) {
    if (role != READS_NODE) return;
    table_begin(out, "cpus cpu core numa_node_plus_1");
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (core_of_cpu[cpu]) PUT_NUMBERS(out, cpu, core_of_cpu[cpu] - 1, numa_node_of_cpu[cpu]);
    table_end(out);
    table_begin(out, "sensors is_energy value span_ns $name");
    for (const struct sensor *sensor = sensors; sensor < sensors + sensor_count; sensor++) {
        if (!sensor->first_ns) continue;
        PUT_NUMBERS(out, sensor->is_energy, sensor->value, sensor->last_ns - sensor->first_ns);
        put_text(out, sensor->name);
    }
    table_end(out);
}

REGISTER_SOURCE(.start = reset_node, .poll = poll_sensors, .write = put_node);
