// Behaviour that profilers are known to break. Each mode checks itself, and prints "ok".
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/select.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <stdexcept>
#include <thread>
#include <vector>

#include "known_answer.h"

template <class Work> void repeat_in_two_threads(Work work) {
    auto repeat = [&] { for (double end = read_clock_s() + 0.3; read_clock_s() < end;) work(); };
    std::thread other(repeat);
    repeat();
    other.join();
}

__attribute__((noinline)) void throw_from(int depth) {
    if (depth == 0) throw std::runtime_error("deep");
    throw_from(depth - 1);
    asm volatile("");
}

static volatile sig_atomic_t handled_count;
static sigjmp_buf jump_buffer;

void throw_and_catch() {
    try { throw_from(20); } catch (const std::exception &) {}
}

// Two libraries alternate, so that one is loaded where the other was.
void use_and_unload_library() {
    alignas(64) char bytes[6000] = {}, copy[9000];
    void *library = dlopen("libresolv.so.2", RTLD_NOW);
    ((int (*)(char *, size_t, char *, size_t))dlsym(library, "__b64_ntop"))(bytes, sizeof bytes, copy, sizeof copy);
    CHECK(dlclose(library) == 0 && !dlerror());
    library = dlopen("libatomic.so.1", RTLD_NOW);
    auto load = (void (*)(size_t, char *, char *, int))dlsym(library, "__atomic_load");
    for (int i = 0; i < 500; i++) load(24, bytes, copy, __ATOMIC_RELAXED); // within one of its locks, or it could deadlock
    CHECK(dlclose(library) == 0 && !dlerror());
}

void run_shell(void (*prepare_child)()) {
    int status;
    pid_t child = fork();
    if (!child) prepare_child(), execl("/bin/sh", "sh", "-c", "exit 3", nullptr), _exit(1);
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 3);
}

void start_profiling_timer() {
    signal(SIGPROF, [](int) { handled_count = 1, write(-1, "", 0); });
    itimerval timer{{0, 1000}, {0, 1000}};
    setitimer(ITIMER_PROF, &timer, nullptr);
}

int main(int argc, char **argv) {
    if (MODE("sleeps")) {
        std::thread busy([] { spin(0.6); });
        timeval timeout{0, 200000};
        timespec pause{0, 200000000};
        double start = read_clock_s();
        CHECK(poll(nullptr, 0, 200) == 0 && select(0, nullptr, nullptr, nullptr, &timeout) == 0);
        CHECK(nanosleep(&pause, nullptr) == 0 && read_clock_s() - start >= 0.6);
        busy.join();
    }
    if (MODE("exceptions")) repeat_in_two_threads(throw_and_catch);
    if (MODE("dlopen")) repeat_in_two_threads(use_and_unload_library);
    if (MODE("fork")) repeat_in_two_threads([] { run_shell([] { dlopen("libresolv.so.2", RTLD_NOW); }); });
    if (MODE("spawn")) repeat_in_two_threads([] {
        CHECK(WEXITSTATUS(system("exit 3")) == 3);
        pid_t child = vfork();
        if (!child) execl("/missing", "missing", nullptr), _exit(0);
        CHECK(waitpid(child, nullptr, 0) == child);
    });
    if (MODE("exec") && argc < 8) {
        std::thread([] { spin(5); }).detach();
        spin(0.02);
        std::vector<char *> arguments(argv, argv + argc);
        arguments.insert(arguments.end(), {argv[1], nullptr});
        CHECK(execv(argv[0], arguments.data()) == 0);
    }
    if (MODE("threads")) repeat_in_two_threads([] { std::thread([] { spin(0.0001); }).join(); });
    if (MODE("tiny-stack")) {
        pthread_attr_t attributes;
        pthread_t thread;
        spin(0); // binds the clock function, which takes stack
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
        auto fill_stack = [](void *) -> void * { volatile char used[9000]; used[0] = 0; spin(0.2); return (void *)(long)used[0]; };
        CHECK(pthread_create(&thread, &attributes, fill_stack, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
    }
    if (MODE("coroutine")) {
        static char stack[65536];
        ucontext_t main_context, coroutine;
        getcontext(&coroutine);
        coroutine.uc_stack = {stack, 0, sizeof stack};
        coroutine.uc_link = &main_context;
        makecontext(&coroutine, [] { spin(0.1), usleep(10000); }, 0);
        swapcontext(&main_context, &coroutine);
    }
    if (MODE("sigprof")) {
        start_profiling_timer();
        while (!handled_count) continue;
        spin(0.1);
    }
    if (MODE("sigurg")) {
        spin(0.05);
        CHECK(signal(SIGURG, [](int) { handled_count = handled_count + 1; }) == SIG_DFL);
        spin(0.1);
        CHECK(handled_count == 0 && raise(SIGURG) == 0 && handled_count == 1);
    }
    if (MODE("sigwait")) {
        sigset_t all;
        timespec zero_timeout{};
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, nullptr);
        spin(0.15);
        CHECK(sigtimedwait(&all, nullptr, &zero_timeout) == -1);
        CHECK(kill(getpid(), SIGTERM) == 0 && sigwaitinfo(&all, nullptr) == SIGTERM);
    }
    if (MODE("longjmp")) {
        signal(SIGALRM, [](int) { siglongjmp(jump_buffer, 1); });
        if (!sigsetjmp(jump_buffer, 1)) ualarm(10000, 0), sleep(5), CHECK(false);
        for (int i = 0; i < 3; i++) usleep(1000);
    }
    if (MODE("descriptors")) {
        for (int descriptor = 3; descriptor < 5000; descriptor++) close(descriptor);
        for (double end = read_clock_s() + 0.4; read_clock_s() < end; close(3)) CHECK(open("/dev/null", O_RDONLY) == 3);
    }
    if (MODE("locale")) for (double end = read_clock_s() + 0.3; read_clock_s() < end;) {
        CHECK(setlocale(LC_ALL, "C.UTF-8") && mblen("\xc3\xa9", 2) == 2);
        CHECK(setlocale(LC_ALL, "C") && MB_CUR_MAX == 1);
    }
    if (MODE("everything")) {
        start_profiling_timer();
        repeat_in_two_threads([] {
            std::thread other([] { throw_and_catch(), use_and_unload_library(); });
            run_shell([] {});
            other.join();
        });
    }
    if (MODE("errno")) {
        for (double end = read_clock_s() + 0.2; read_clock_s() < end;) errno = EDOM, sched_yield(), CHECK(errno == EDOM);
        CHECK(fopen("/missing", "r") == nullptr && errno == ENOENT);
    }
    if (MODE("unshare")) CHECK(unshare(CLONE_THREAD | CLONE_SIGHAND | CLONE_VM) == 0); // refused with several threads
    if (MODE("pthread-exit")) {
        std::thread([] { spin(0.1), puts("ok"); }).detach();
        pthread_exit(nullptr);
    }
    puts("ok");
}
