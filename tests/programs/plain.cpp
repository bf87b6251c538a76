// Programs without MPI, whose profile is known.
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "known_answer.h"

namespace physics {
template <class Real> __attribute__((noinline)) Real heavy(Real seconds) { return spin(seconds); }
__attribute__((noinline)) double light(double seconds) { return spin(seconds); }
__attribute__((noinline)) double step() { return heavy(0.03) + light(0.01); }
} // namespace physics

int main(int argc, char **argv) {
    if (MODE("functions")) {
        for (int i = 0; i < 20; i++) physics::step();
        poll(nullptr, 0, 200);
    }
    if (MODE("threads")) {
        double start = read_clock_s(), useful_s[2];
        std::thread first([&] { useful_s[0] = physics::heavy(0.4); }), second([&] { useful_s[1] = physics::light(0.2); });
        std::thread([] { sleep(100); }).detach();
        first.join(), second.join();
        printf("%f %f %f\n", useful_s[0], useful_s[1], read_clock_s() - start);
    }
    if (MODE("fork")) {
        physics::heavy(0.3);
        if (fork()) return wait(nullptr), 0;
        physics::light(0.1);
        execl("/bin/sh", "sh", "-c", "true", nullptr);
    }
    if (MODE("forever")) puts("started"), fflush(stdout), physics::heavy(60.0);
}
