/* Derives a communicator ID that is equal in all members, without communication. */
#pragma once
#include "mpi/communicators.h"

bool start_communicator_ids(void);
struct traced_communicator *identify_communicator(word comm);
extern struct traced_communicator traced_world;

/* Returns NULL if allocation fails. */
INLINE struct traced_communicator *get_traced_communicator(word comm) {
    return likely(normalize_handle(comm) == mpi.comm_world && traced_world.number) ? &traced_world
                                                                                   : identify_communicator(comm);
}

/* A copy of `parent` with a new ID, for the window, file or persistent request that its latest collective created. */
struct traced_communicator derive_communicator(const struct traced_communicator *parent);

/* `created` is the address of the new handle. `parent` is NULL if the call was collective only over the new members. */
void trace_new_communicator(const struct traced_communicator *parent, word created);
void trace_new_window(const struct traced_communicator *parent, word created);
struct traced_communicator *get_traced_window(word window);
