/* Measures CUDA through CUPTI. Nothing runs until the driver calls InitializeInjection, from the program's cuInit. */
#pragma once
#include "core/base.h"

/* Whether new calls and work are measured. */
extern bool cuda_is_measured;
/* Called for each submission of work. The first one shows that the driver is initialised. */
void notify_work_submitted(void);
/* Enables the records of unified-memory migrations, which a program without managed memory need not pay for. */
void enable_migration_records(void);
/* Disables activity records permanently. `reason` becomes the diagnostic. */
void stop_activity_records(const char *reason);
