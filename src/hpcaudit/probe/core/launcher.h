/* Recognises launchers, in which the probe stays dormant, and records which launch a measured process belongs to. */
#pragma once
#include "core/base.h"

/* Whether this process only starts other programs. Makes no system call. */
bool is_launcher(const char *executable_path);
/* Sets `process.launcher_rank` and `process.launcher_size`, and the contents of the summary's `launches` table. */
void read_launcher_environment(void);
