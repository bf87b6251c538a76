/* Decodes CUPTI's activity records. */
#pragma once

/* Not thread-safe. Ignores kinds of record that the probe did not enable. */
void decode_activity_record(const void *record);
