/* Interprets .eh_frame, the call frame information (CFI) that locates a caller. Takes no lock and never faults. */
#pragma once
#include "loader/modules.h"

/* The canonical frame address (CFA) is the caller's stack pointer. */
enum cfa_rule { CFA_UNKNOWN, CFA_FROM_SP, CFA_FROM_FP, CFA_SAVED_AT_FP, CFA_OUTERMOST };
enum register_rule { REGISTER_UNCHANGED, REGISTER_AT_CFA, REGISTER_AT_FP, REGISTER_LOST };

struct frame_rule {
    int32_t cfa_offset, return_offset, fp_offset;
    uint8_t cfa, return_address, fp;
};

/* Also sets `function_start` if the module has unwind data for `address`. */
struct frame_rule find_frame_rule(const struct module *module, uintptr_t address, uintptr_t *function_start);
/* The same for JIT code, whose .eh_frame section has no index. */
struct frame_rule find_section_frame_rule(struct address_range eh_frame, uintptr_t address, uintptr_t *function_start);
