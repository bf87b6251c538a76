/* Records why something was not measured. The summary keeps the last text of each topic, and the report shows it. */
#pragma once

/* `text` must stay valid until the final summary. NULL clears the topic. Safe in a signal handler. */
#define SET_DIAGNOSTIC(topic, text) set_diagnostic(#topic, text)
void set_diagnostic(const char *topic, const char *text);

struct table_writer;
void put_diagnostics(struct table_writer *out);
