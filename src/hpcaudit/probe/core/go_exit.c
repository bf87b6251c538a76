/* Go's runtime exits through a system call of its own, so neither a destructor nor a wrapper sees the exit.
   This redirects `runtime.exit` in the process's private copy of the code, so that the final summary is written. */
#include "core/source.h"

#if defined(__x86_64__)
#include <asm/prctl.h>
#include <string.h>
#include <sys/mman.h>

#include "core/process.h"
#include "core/syscall.h"
#include "loader/modules.h"
#include "output/writer.h"

/* mov 8(%rsp), %edi; mov $SYS_exit_group, %eax; syscall; ret */
static const uint8_t RUNTIME_EXIT[] = {0x8b, 0x7c, 0x24, 0x08, 0xb8, 0xe7, 0, 0, 0, 0x0f, 0x05, 0xc3};

/* Runs on a goroutine's stack, where only a few hundred bytes are free, and on a thread that libc may not know.
   The six unused parameters fill the argument registers, so that `status` is read from the stack. */
static __attribute__((force_align_arg_pointer)) void exit_from_go(word a UNUSED, word b UNUSED, word c UNUSED,
                                                                 word d UNUSED, word e UNUSED, word f UNUSED, int status) {
    block_all_signals();
    raw_syscall(SYS_arch_prctl, ARCH_SET_FS, main_thread_pointer);
    if (process_is_recorded()) writer_write_final("exit");
    raw_syscall(SYS_exit_group, status);
}

static void write_jump(uint8_t *code, uintptr_t target) {
    struct __attribute__((packed)) {
        uint8_t move_to_rax[2];
        uint64_t target;
        uint8_t jump_to_rax[2];
    } jump = {{0x48, 0xb8}, target, {0xff, 0xe0}};
    _Static_assert(sizeof jump <= sizeof RUNTIME_EXIT, "the jump must fit into runtime.exit");
    uintptr_t page = (uintptr_t)code & -(uintptr_t)getpagesize(), bytes = (uintptr_t)code + sizeof jump - page;
    if (raw_syscall(SYS_mprotect, page, bytes, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) return;
    memcpy(code, &jump, sizeof jump);
    raw_syscall(SYS_mprotect, page, bytes, PROT_READ | PROT_EXEC);
}

static int patch_executable(struct dl_phdr_info *object, size_t size UNUSED, void *data UNUSED) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || segment->p_flags != (PF_R | PF_X)) continue;
        void *code = memmem((void *)(object->dlpi_addr + segment->p_vaddr), segment->p_filesz, RUNTIME_EXIT, sizeof RUNTIME_EXIT);
        if (code) write_jump(code, (uintptr_t)exit_from_go);
    }
    return 1; /* the executable is the first object */
}

static bool redirect_go_exit(void) {
    if (modules[1].is_go) dl_iterate_phdr(patch_executable, NULL);
    return true;
}

REGISTER_SOURCE(.init = redirect_go_exit);
#endif
