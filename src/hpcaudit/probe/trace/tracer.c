#include "trace/tracer.h"

#include <string.h>

#include "core/diagnostics.h"
#include "core/syscall.h"
#include "core/thread.h"
#include "output/writer.h"
#include "trace/storage.h"

enum { MAX_RECORD_BYTES = 192, WAKE_INTERVAL_BLOCKS = 8, MAX_STALL_MS = 3000, THREAD_SHIFT = 48 };

#define X(name, group, kind) __builtin_strcmp(#kind, "poll") == 0,
static const bool IS_POLL[] = {ALL_CALLS(X)};
#undef X

INLINE uint8_t *encode_number(uint8_t *cursor, uint64_t number) {
    for (; number >= 0x80; number >>= 7) *cursor++ = number | 0x80;
    *cursor++ = number;
    return cursor;
}

INLINE void commit_record(struct tracer *tracer, uint8_t *cursor) {
    tracer->cursor = cursor;
    STORE(tracer->block->used_bytes, cursor - tracer->block->records);
}

static uint8_t *encode_numbers(uint8_t *cursor, const uint64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) cursor = encode_number(cursor, numbers[i]);
    return cursor;
}
#define ENCODE_NUMBERS(cursor, ...) \
    encode_numbers(cursor, (const uint64_t[]){__VA_ARGS__}, ARRAY_LENGTH(((const uint64_t[]){__VA_ARGS__})))

static uint64_t get_relative_ticks(uint64_t time) {
    return time > process_start.ticks ? time - process_start.ticks : 0;
}

static void open_block(struct tracer *tracer, struct block *block, uint32_t number) {
    tracer->block = block;
    tracer->limit = block->records + sizeof block->records - MAX_RECORD_BYTES;
    tracer->context_ticks = process_start.ticks;
    memset(tracer->last, 0, sizeof tracer->last);
    memset(tracer->declared, 0, sizeof tracer->declared);
    block->opened_ticks = read_ticks();
    commit_record(tracer,
                  ENCODE_NUMBERS(block->records, tracer->thread_number, number, get_relative_ticks(block->opened_ticks),
                                 get_relative_ticks(tracer->call_end_ticks), tracer->operation_count, tracer->context));
}

/* When the trace has ended, the rest of the open call's records go to a block that is never stored. */
static __attribute__((noinline, cold)) void advance_block(struct thread *thread, struct tracer *tracer) {
    static struct block discarded_block;
    uint32_t next = tracer->filled_blocks + 1;
    for (int waited_ms = 0; next - LOAD(tracer->stored_blocks) >= RING_BLOCKS && trace_is_open(); waited_ms++) {
        if (waited_ms == MAX_STALL_MS) trace_end(read_ticks(), "the disk could not keep up");
        SET_DIAGNOSTIC(trace, "the trace came faster than the disk took it, and the program had to wait");
        writer_wake();
        raw_syscall(SYS_ppoll, NULL, 0, &(struct timespec){.tv_nsec = 1000000}, NULL, 0);
    }
    if (!trace_is_open()) {
        thread->tracer = NULL;
        open_block(tracer, &discarded_block, 0);
        return;
    }
    open_block(tracer, &tracer->ring[next % RING_BLOCKS], next);
    STORE(tracer->filled_blocks, next);
    if (next % WAKE_INTERVAL_BLOCKS == 0) writer_wake();
}

INLINE uint8_t *reserve_record(struct thread *thread, struct tracer *tracer) {
    if (unlikely(tracer->cursor >= tracer->limit)) advance_block(thread, tracer);
    return tracer->cursor;
}

/* The record's head is below 0x80, so its LEB128 encoding is the head itself. */
#define APPEND_RECORD(thread, tracer, ...) \
    commit_record(tracer, ENCODE_NUMBERS(reserve_record(thread, tracer), __VA_ARGS__))

void tracer_start(struct thread *thread) {
    if (thread->tracer || !trace_is_open()) return;
    struct tracer *tracer = allocate_pages(sizeof *tracer);
    if (!tracer) return trace_end(read_ticks(), "memory ran out");
    tracer->thread_number = thread->number;
    tracer->call_end_ticks = process_start.ticks;
    open_block(tracer, tracer->ring, 0);
    STORE(tracers[thread->number], tracer);
    thread->tracer = tracer;
    if (trace_plan.counts_bursts &&
        thread->counters.count <= MAX(trace_plan.burst_events[0], trace_plan.burst_events[1]))
        SET_DIAGNOSTIC(trace, "instructions and cycles cannot be counted, so the trace lacks them");
}

void trace_gpu_work(uint32_t row, uint64_t launch_ticks, uint64_t start_ticks, uint64_t end_ticks, uint64_t bytes) {
    static struct thread devices;
    devices.number = GPU_TRACER;
    tracer_start(&devices);
    if (!devices.tracer) return;
    struct tracer *tracer = devices.tracer;
    APPEND_RECORD(&devices, tracer, row, get_relative_ticks(launch_ticks), get_relative_ticks(start_ticks),
                  end_ticks - start_ticks, bytes);
}

INLINE void put_call(struct thread *thread, struct tracer *tracer, uint32_t site, uint64_t start, uint64_t end) {
    uint8_t *cursor = reserve_record(thread, tracer);
    if (site < RECORD_FAR_CALL - RECORD_CALL) {
        *cursor++ = RECORD_CALL + site;
    } else {
        *cursor++ = RECORD_FAR_CALL + site % 32;
        cursor = encode_number(cursor, site / 32);
    }
    /* After a migration to another core, the clock may be a few ticks behind. */
    start = MAX(start, tracer->call_end_ticks);
    end = MAX(start, end);
    commit_record(tracer, encode_number(encode_number(cursor, start - tracer->call_end_ticks), end - start));
    tracer->call_end_ticks = end;
}

/* Writes the failed polls back to back, so that the time between them still counts as computation. Those from the
   call site of the open call are kept and merged into it, so that a polling loop becomes one waiting call. */
static void put_polls(struct thread *thread, struct tracer *tracer, bool open_call_may_join) {
    struct polls joining = {0};
    uint64_t total_ticks = 0;
    for (struct polls *polls = tracer->polls; polls < tracer->polls + tracer->poll_site_count; polls++) {
        bool joins = polls->site->address == thread->address && polls->site->key.call == thread->call;
        if (joins && open_call_may_join && !joining.site) joining = *polls, polls->count = 0;
        else total_ticks += polls->ticks;
    }
    uint64_t start = MIN(tracer->poll_end_ticks, thread->interval_start_ticks - joining.ticks) - total_ticks;
    for (struct polls *polls = tracer->polls; polls < tracer->polls + tracer->poll_site_count; polls++) {
        if (polls->count > 1) APPEND_RECORD(thread, tracer, RECORD_REPEAT, polls->count);
        if (polls->count) put_call(thread, tracer, polls->site->number, start, start + polls->ticks);
        if (polls->count) start += polls->ticks;
    }
    tracer->polls[0] = joining;
    tracer->poll_site_count = joining.site != NULL;
}

INLINE void add_poll(struct thread *thread, struct tracer *tracer, const struct site *site, uint64_t end_ticks) {
    struct polls *polls = tracer->polls, *unused = polls + tracer->poll_site_count;
    while (polls < unused && polls->site != site) polls++;
    if (unlikely(polls == unused)) {
        if (tracer->poll_site_count == POLL_SITES) put_polls(thread, tracer, false);
        polls = &tracer->polls[tracer->poll_site_count++];
        *polls = (struct polls){.site = site};
    }
    polls->count++;
    polls->ticks += end_ticks - thread->interval_start_ticks;
    tracer->poll_end_ticks = end_ticks;
}

void trace_call(struct thread *thread, const struct site *site, uint64_t end_ticks) {
    struct tracer *tracer = thread->tracer;
    if (IS_POLL[site->key.call] && !tracer->call_has_operations) return add_poll(thread, tracer, site, end_ticks);
    uint64_t start_ticks = thread->interval_start_ticks;
    if (unlikely(tracer->poll_site_count)) {
        if (!tracer->call_has_operations) put_polls(thread, tracer, false);
        if (tracer->poll_site_count) {
            APPEND_RECORD(thread, tracer, RECORD_REPEAT, tracer->polls[0].count + 1);
            start_ticks -= tracer->polls[0].ticks;
            tracer->poll_site_count = 0;
        }
    }
    if (unlikely(tracer->burst_counts[1]) && get_call_group(site->key.call) == GROUP_MPI) {
        APPEND_RECORD(thread, tracer, RECORD_BURST_COUNTS, tracer->burst_counts[0], tracer->burst_counts[1]);
        tracer->burst_counts[0] = tracer->burst_counts[1] = 0;
    }
    tracer->call_has_operations = false;
    put_call(thread, tracer, site->number, start_ticks, end_ticks);
}

void trace_context(struct thread *thread, uint16_t context) {
    struct tracer *tracer = thread->tracer;
    if (context == tracer->context) return;
    uint8_t *cursor = reserve_record(thread, tracer);
    uint64_t now = MAX(thread->interval_start_ticks, tracer->context_ticks);
    *cursor++ = RECORD_CONTEXT;
    commit_record(tracer, encode_number(encode_number(cursor, now - tracer->context_ticks), context));
    tracer->context_ticks = now;
    tracer->context = context;
    if (unlikely(trace_plan.is_waiting_for_region)) check_trigger_region(context, now);
}

void trace_sample(struct thread *thread, const struct site *site, uint32_t path, uint64_t weight_ticks) {
    if (get_call_group(site->key.call) == GROUP_MPI) return;
    struct tracer *tracer = thread->tracer;
    uint64_t time = site->key.call == CALL_user_code
                        ? read_ticks()
                        : thread->interval_start_ticks - 1; /* inside the call that has just ended */
    APPEND_RECORD(thread, tracer, RECORD_SAMPLE, get_relative_ticks(time), path, weight_ticks);
}

void trace_counters(struct thread *thread, bool was_user_interval) {
    struct tracer *tracer = thread->tracer;
    for (int i = 0; i < 2; i++) {
        uint64_t reading = thread->counters.events[trace_plan.burst_events[i]].last.value;
        if (was_user_interval && reading >= tracer->counter_readings[i])
            tracer->burst_counts[i] += reading - tracer->counter_readings[i];
        tracer->counter_readings[i] = reading;
    }
}

INLINE uint8_t *reserve_detail(struct thread *thread, struct tracer *tracer) {
    if (unlikely(tracer->poll_site_count) && !tracer->call_has_operations) put_polls(thread, tracer, true);
    tracer->call_has_operations = true;
    return reserve_record(thread, tracer);
}

/* Where a trace may lack the start of the run, matching needs to know how many messages each channel has had. The
   count is written when a block first uses the channel; `change` is -1 for a cancelled message. */
static uint8_t *count_channel_message(struct tracer *tracer, uint8_t *cursor, const struct operation *message,
                                      int change, bool is_resolution) {
    bool is_receive = message->kind == OPERATION_RECEIVE;
    uint64_t key = (uint64_t)message->peer << 32 | message->tag;
    uint32_t number = intern(&channel_counts, message->communicator << 1 | is_receive, key, 0);
    if (!number) {
        SET_DIAGNOSTIC(trace, "there were more than 65,000 combinations of communicator, peer and tag; "
                    "messages of the later ones may be paired wrongly");
        return cursor;
    }
    /* The low 20 bits identify the block in which the count was last recorded. */
    uint64_t *value = &channel_counts.entries[number].value, count = *value >> 20, mark = *value & 0xfffff;
    uint64_t this_block = (tracer->filled_blocks + 1 + tracer->thread_number * 1021) & 0xfffff;
    if (change > 0 && (mark != this_block || is_resolution)) {
        cursor = ENCODE_NUMBERS(cursor, RECORD_CHANNEL_COUNT, is_receive, message->communicator, message->peer,
                                message->tag, count);
        if (!is_resolution) mark = this_block;
    }
    *value = (count + change) << 20 | mark;
    return cursor;
}

INLINE bool needs_channel_count(const struct operation *operation) {
    return trace_plan.may_lack_start && operation->kind <= OPERATION_RECEIVE && operation->peer >= 0;
}

operation_id trace_operation(struct thread *thread, const struct operation *operation,
                             const struct traced_communicator *communicator, bool is_pending) {
    struct tracer *tracer = thread->tracer;
    if (!tracer) return 0;
    uint8_t *cursor = reserve_detail(thread, tracer);
    uint32_t *declared = &tracer->declared[communicator->number % DECLARED_SLOTS];
    if (unlikely(*declared != communicator->number))
        cursor = ENCODE_NUMBERS(cursor, RECORD_COMMUNICATOR, *declared = communicator->number, communicator->identity,
                         communicator->rank, communicator->size, communicator->remote_size, communicator->side);
    uint8_t *head = cursor++;
    struct operation *last = &tracer->last[operation->kind];
    bool is_collective = operation->kind >= OPERATION_BARRIER;
    unsigned flags = is_pending ? IS_PENDING : 0;
    /* Field by field: a wide load of a struct that was just written defeats store forwarding, and then waits for the
       cache misses of the preceding send. */
    last->tag += is_collective;
    if (operation->communicator != last->communicator || operation->tag != last->tag) {
        flags |= HAS_CHANNEL;
        cursor = encode_number(cursor, last->communicator = operation->communicator);
        cursor = encode_number(cursor, last->tag = operation->tag);
    }
    if (operation->peer != last->peer) {
        flags |= HAS_PEER;
        cursor = encode_number(cursor, (uint32_t)((last->peer = operation->peer) + 1));
    }
    if (operation->sent_bytes != last->sent_bytes ||
        (is_collective && operation->received_bytes != last->received_bytes)) {
        flags |= HAS_BYTES;
        cursor = encode_number(cursor, last->sent_bytes = operation->sent_bytes);
        if (is_collective) cursor = encode_number(cursor, last->received_bytes = operation->received_bytes);
    }
    *head = RECORD_OPERATION + 16 * (operation->kind - 1) + flags;
    if (unlikely(needs_channel_count(operation))) cursor = count_channel_message(tracer, cursor, operation, 1, false);
    commit_record(tracer, cursor);
    return (uint64_t)tracer->thread_number << THREAD_SHIFT | ++tracer->operation_count;
}

void trace_completion(struct thread *thread, operation_id id) {
    struct tracer *tracer = thread->tracer;
    if (!tracer || !id) return;
    uint8_t *cursor = reserve_detail(thread, tracer);
    uint64_t since = ((uint64_t)tracer->thread_number << THREAD_SHIFT | tracer->operation_count) - id;
    if (likely(since < RECORD_CALL - RECORD_COMPLETE_RECENT)) *cursor++ = RECORD_COMPLETE_RECENT + since;
    else
        cursor =
            ENCODE_NUMBERS(cursor, RECORD_COMPLETE, id >> THREAD_SHIFT, (id & ((UINT64_C(1) << THREAD_SHIFT) - 1)) - 1);
    commit_record(tracer, cursor);
}

/* These two follow a completion in the space that was reserved for it, and so in the same block. */
void trace_resolution(struct thread *thread, const struct operation *matched) {
    struct tracer *tracer = thread->tracer;
    if (!tracer) return;
    uint8_t *cursor = ENCODE_NUMBERS(tracer->cursor, RECORD_RESOLVE, (uint32_t)(matched->peer + 1), matched->tag);
    commit_record(tracer,
                  needs_channel_count(matched) ? count_channel_message(tracer, cursor, matched, 1, true) : cursor);
}

void trace_cancellation(struct thread *thread, const struct operation *cancelled) {
    struct tracer *tracer = thread->tracer;
    if (!tracer) return;
    uint8_t *cursor = ENCODE_NUMBERS(tracer->cursor, RECORD_CANCEL);
    commit_record(tracer, needs_channel_count(cancelled) ? count_channel_message(tracer, cursor, cancelled, -1, false)
                                                         : cursor);
}
