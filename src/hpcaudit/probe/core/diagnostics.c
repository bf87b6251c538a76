#include "core/diagnostics.h"

#include <string.h>

#include "output/chunk.h"

static struct diagnostic {
    const char *topic, *text;
} diagnostics[32];

void set_diagnostic(const char *topic, const char *text) {
    for (struct diagnostic *entry = diagnostics; entry < diagnostics + ARRAY_LENGTH(diagnostics); entry++) {
        if (!LOAD(entry->topic)) COMPARE_AND_SWAP(entry->topic, NULL, topic);
        if (strcmp(LOAD(entry->topic), topic) == 0) return STORE(entry->text, text);
    }
}

void put_diagnostics(struct table_writer *out) {
    table_begin(out, "notes $topic $text");
    for (struct diagnostic *entry = diagnostics; entry < diagnostics + ARRAY_LENGTH(diagnostics); entry++) {
        const char *text = LOAD(entry->text);
        if (!text) continue;
        put_text(out, entry->topic);
        put_text(out, text);
    }
    table_end(out);
}
