#include "python/call_site.h"

#include "core/thread.h"
#include "python/frame_table.h"
#include "python/frame_walker.h"
#include "python/interpreter.h"

uintptr_t get_python_call_site(struct thread *thread) {
    if (!LOAD(python.is_supported)) return 0;
    PRESERVE_ERRNO;
    struct frame_walker *walker = get_frame_walker(&thread->sampler.unwinder);
    if (!walker || !python.is_initialized()) return 0;
    if (!(walker->thread_state = (uintptr_t)python.get_thread_state())) return 0;
    /* The frames are consistent during a call. But at exit the main thread frees those of daemon threads. */
    start_frame_walk(walker, thread->number == 0);
    uint32_t index = 0;
    for (struct python_frame frame; read_next_frame(walker, &frame);) {
        if (!frame.index || frame.role == ROLE_IMPORT) continue;
        if (!index || frame.role == ROLE_USER) index = frame.index;
        if (frame.role == ROLE_USER) break;
    }
    return index ? encode_frame_index(index) + 1 : 0; /* a site subtracts 1 from its return address */
}
