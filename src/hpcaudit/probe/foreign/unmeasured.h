/* Tells the report about a program that runs unmeasured. */
#pragma once

/* Creates the empty file PROGRAM.REASON.unmeasured in the output directory; storage/unmeasured.py reads the names. */
void mark_unmeasured(const char *reason);
