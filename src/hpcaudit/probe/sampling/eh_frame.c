/* The format is in the Linux Standard Base, "Exception Frames", and DWARF 5, section 6.4. */
#include "sampling/eh_frame.h"

#include "sampling/memory_reader.h"

#if defined(__aarch64__)
enum { DWARF_FP = 29, DWARF_SP = 31 };
#else
enum { DWARF_FP = 6, DWARF_SP = 7 };
#endif

enum { ENCODING_PC_RELATIVE = 0x10, ENCODING_INDEX_ENTRY = 0x3b, OP_DEREF = 0x06, OP_BREG0 = 0x70 };

struct cfi_reader {
    struct address_range bounds;
    uintptr_t address;
    bool failed;
    struct memory_reader memory;
};

static uint8_t read_byte(struct cfi_reader *reader) {
    uintptr_t address = reader->address++;
    reader->failed |= address < reader->bounds.start || address >= reader->bounds.end;
    uint8_t byte = reader->failed ? 0 : READ_VALUE(&reader->memory, uint8_t, address);
    reader->failed |= reader->memory.failed;
    return byte;
}

static uint64_t read_fixed(struct cfi_reader *reader, int bytes) {
    uint64_t value = 0;
    for (int i = 0; i < bytes; i++) value |= (uint64_t)read_byte(reader) << 8 * i;
    return value;
}

static uint64_t read_leb128(struct cfi_reader *reader, bool is_signed) {
    uint64_t value = 0;
    for (int shift = 0; shift < 63; shift += 7) {
        uint8_t byte = read_byte(reader);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return is_signed && byte & 0x40 ? value | UINT64_MAX << (shift + 7) : value;
    }
    reader->failed = true;
    return 0;
}

static uint64_t read_unsigned(struct cfi_reader *reader) { return read_leb128(reader, false); }
static uint64_t read_signed(struct cfi_reader *reader) { return read_leb128(reader, true); }

static uint64_t read_encoded(struct cfi_reader *reader, uint8_t encoding) {
    switch (encoding & 0x0f) {
    case 0x00: case 0x04: case 0x0c: return read_fixed(reader, 8);
    case 0x03: return read_fixed(reader, 4);
    case 0x0b: return (int32_t)read_fixed(reader, 4);
    default: reader->failed = true; return 0;
    }
}

/* Searches .eh_frame_hdr at `index` for the last function that starts at or before `address`, and moves to its FDE. */
static void seek_fde(struct cfi_reader *reader, uintptr_t index, uintptr_t address) {
    reader->address = index;
    uint8_t version = read_byte(reader), pointer_encoding = read_byte(reader), count_encoding = read_byte(reader);
    reader->failed |= version != 1 || read_byte(reader) != ENCODING_INDEX_ENTRY;
    read_encoded(reader, pointer_encoding);
    uint64_t low = 0, high = read_encoded(reader, count_encoding);
    uintptr_t table = reader->address;
    reader->failed |= high == 0;
    while (high - low > 1 && !reader->failed) {
        uint64_t middle = low + (high - low) / 2;
        reader->address = table + 8 * middle;
        *(index + (int32_t)read_fixed(reader, 4) <= address ? &low : &high) = middle;
    }
    reader->address = table + 8 * low + 4;
    reader->address = index + (int32_t)read_fixed(reader, 4);
}

/* A common information entry (CIE): the unwind data that the functions of one object file share. */
struct cie {
    uint64_t code_scale, data_scale, return_register;
    uint8_t pointer_encoding;
    uintptr_t instructions, end;
};

static struct cie read_cie(struct cfi_reader *reader) {
    struct cie cie = {0};
    uint64_t length = read_fixed(reader, 4);
    cie.end = reader->address + length;
    reader->address += 5; /* identifier and version */
    char augmentation[8] = {0};
    for (size_t i = 0; i < sizeof augmentation - 1 && (augmentation[i] = read_byte(reader)); i++) continue;
    reader->failed |= augmentation[0] != 'z';
    cie.code_scale = read_unsigned(reader);
    cie.data_scale = read_signed(reader);
    cie.return_register = read_unsigned(reader);
    length = read_unsigned(reader);
    cie.instructions = reader->address + length;
    for (const char *letter = augmentation + 1; *letter; letter++) {
        if (*letter == 'R') cie.pointer_encoding = read_byte(reader);
        if (*letter == 'L') read_byte(reader);
        if (*letter == 'P') read_encoded(reader, read_byte(reader));
    }
    return cie;
}

struct cfi_interpreter {
    struct cfi_reader *reader;
    struct cie cie;
    uintptr_t location, target;
    struct frame_rule rule, initial, remembered[4];
    size_t remembered_count;
};

static void set_register(struct cfi_interpreter *state, uint64_t number, enum register_rule rule, int32_t offset) {
    if (number == DWARF_FP) state->rule.fp = rule, state->rule.fp_offset = offset;
    if (number == state->cie.return_register)
        state->rule.return_address = rule, state->rule.return_offset = offset;
}

static void save_register(struct cfi_interpreter *state, uint64_t number, bool is_signed) {
    set_register(state, number, REGISTER_AT_CFA, read_leb128(state->reader, is_signed) * state->cie.data_scale);
}

static void restore_register(struct cfi_interpreter *state, uint64_t number) {
    const struct frame_rule *initial = &state->initial;
    if (number == DWARF_FP)
        set_register(state, number, initial->fp, initial->fp_offset);
    else
        set_register(state, number, initial->return_address, initial->return_offset);
}

static void set_cfa_register(struct cfi_interpreter *state) {
    uint64_t number = read_unsigned(state->reader);
    state->rule.cfa = number == DWARF_SP ? CFA_FROM_SP : number == DWARF_FP ? CFA_FROM_FP : CFA_UNKNOWN;
}

/* Compilers emit few expressions; those of realigned stacks and of the x86-64 PLT are recognised. */
static void set_cfa_expression(struct cfi_interpreter *state) {
    struct cfi_reader *reader = state->reader;
    uint64_t length = read_unsigned(reader);
    uintptr_t end = reader->address + length;
    uint8_t base = read_byte(reader);
    state->rule.cfa_offset = read_signed(reader);
    state->rule.cfa = CFA_UNKNOWN;
    if (base == OP_BREG0 + DWARF_FP && read_byte(reader) == OP_DEREF && reader->address == end) {
        state->rule.cfa = CFA_SAVED_AT_FP;
    } else if (base == OP_BREG0 + DWARF_SP && length == 11) {
        state->rule.cfa = CFA_FROM_SP;
        state->rule.cfa_offset += state->target % 16 >= 11 ? 8 : 0;
    }
    reader->address = end;
}

static void set_register_expression(struct cfi_interpreter *state, bool gives_address) {
    struct cfi_reader *reader = state->reader;
    uint64_t number = read_unsigned(reader), length = read_unsigned(reader);
    uintptr_t end = reader->address + length;
    bool from_fp = gives_address && read_byte(reader) == OP_BREG0 + DWARF_FP;
    int32_t offset = from_fp ? read_signed(reader) : 0;
    set_register(state, number, from_fp && reader->address == end ? REGISTER_AT_FP : REGISTER_LOST, offset);
    reader->address = end;
}

static void execute_instruction(struct cfi_interpreter *state) {
    struct cfi_reader *reader = state->reader;
    struct frame_rule *rule = &state->rule;
    uint8_t code = read_byte(reader), operand = code & 0x3f;
    switch (code >= 0x40 ? code & 0xc0 : code) {
    case 0x40: state->location += operand * state->cie.code_scale; break; /* advance_loc */
    case 0x02: case 0x03: case 0x04: /* advance_loc1, 2, 4 */
        state->location += read_fixed(reader, 1 << (code - 2)) * state->cie.code_scale;
        break;
    case 0x80: save_register(state, operand, false); break;               /* offset */
    case 0x05: save_register(state, read_unsigned(reader), false); break; /* offset_extended */
    case 0x11: save_register(state, read_unsigned(reader), true); break;  /* offset_extended_sf */
    case 0xc0: restore_register(state, operand); break;                   /* restore */
    case 0x06: restore_register(state, read_unsigned(reader)); break;     /* restore_extended */
    case 0x07: /* undefined: for the return address, this marks the outermost frame */
        if (read_unsigned(reader) == state->cie.return_register) rule->cfa = CFA_OUTERMOST;
        break;
    case 0x08: set_register(state, read_unsigned(reader), REGISTER_UNCHANGED, 0); break; /* same_value */
    case 0x09: case 0x14: case 0x15: /* register, val_offset, val_offset_sf */
        set_register(state, read_unsigned(reader), REGISTER_LOST, 0);
        read_unsigned(reader);
        break;
    case 0x0a: /* remember_state */
        reader->failed |= state->remembered_count == ARRAY_LENGTH(state->remembered);
        if (!reader->failed) state->remembered[state->remembered_count++] = *rule;
        break;
    case 0x0b: /* restore_state */
        reader->failed |= state->remembered_count == 0;
        if (!reader->failed) *rule = state->remembered[--state->remembered_count];
        break;
    case 0x0c: set_cfa_register(state); rule->cfa_offset = read_unsigned(reader); break; /* def_cfa */
    case 0x0d: set_cfa_register(state); break;                                           /* def_cfa_register */
    case 0x0e: rule->cfa_offset = read_unsigned(reader); break;                            /* def_cfa_offset */
    case 0x12: set_cfa_register(state); /* def_cfa_sf */ __attribute__((fallthrough));
    case 0x13: rule->cfa_offset = read_signed(reader) * state->cie.data_scale; break; /* def_cfa_offset_sf */
    case 0x0f: set_cfa_expression(state); break;
    case 0x10: case 0x16: set_register_expression(state, code == 0x10); break;
    case 0x2e: read_unsigned(reader); break; /* GNU_args_size */
    case 0x00: case 0x2d: break;             /* nop, AARCH64_negate_ra_state */
    default: reader->failed = true;
    }
}

static void execute_instructions(struct cfi_interpreter *state, uintptr_t start, uintptr_t end) {
    struct cfi_reader *reader = state->reader;
    for (reader->address = start; reader->address < end && state->location <= state->target && !reader->failed;)
        execute_instruction(state);
}

/* Reads the header of the frame description entry (FDE) at the reader's address, and evaluates it for `address`.
   Returns false if the entry is for other code. */
static bool evaluate_fde(struct cfi_reader *reader, uintptr_t address, struct frame_rule *rule,
                         uintptr_t *function_start) {
    uint64_t length = read_fixed(reader, 4);
    uintptr_t entry = reader->address;
    reader->address = entry - read_fixed(reader, 4);
    struct cfi_interpreter state = {.reader = reader, .cie = read_cie(reader), .target = address};

    reader->address = entry + 4;
    uintptr_t start = (state.cie.pointer_encoding & 0x70) == ENCODING_PC_RELATIVE ? reader->address : 0;
    start += read_encoded(reader, state.cie.pointer_encoding);
    if (address - start >= read_encoded(reader, state.cie.pointer_encoding) || reader->failed) return false;
    state.location = *function_start = start;
    uint64_t augmentation_bytes = read_unsigned(reader);
    uintptr_t instructions = reader->address + augmentation_bytes;
    execute_instructions(&state, state.cie.instructions, state.cie.end);
    state.initial = state.rule;
    execute_instructions(&state, instructions, entry + length);
    if (!reader->failed) *rule = state.rule;
    return true;
}

struct frame_rule find_frame_rule(const struct module *module, uintptr_t address, uintptr_t *function_start) {
    struct cfi_reader reader = {.bounds = {module->start, module->end}};
    reset_memory_reader(&reader.memory, LOAD(module->is_permanent)); /* another thread may unload any other library */
    struct frame_rule rule = {0};
    seek_fde(&reader, module->unwind_index, address);
    evaluate_fde(&reader, address, &rule, function_start);
    return rule;
}

struct frame_rule find_section_frame_rule(struct address_range eh_frame, uintptr_t address, uintptr_t *function_start) {
    struct cfi_reader reader = {.bounds = eh_frame};
    reset_memory_reader(&reader.memory, false);
    struct frame_rule rule = {0};
    for (uintptr_t entry = eh_frame.start, length = 1; length && !reader.failed; entry += 4 + length) {
        reader.address = entry;
        length = read_fixed(&reader, 4);
        bool is_fde = read_fixed(&reader, 4) != 0; /* a CIE has 0 there */
        reader.address = entry;
        if (length && is_fde && evaluate_fde(&reader, address, &rule, function_start)) break;
    }
    return rule;
}
