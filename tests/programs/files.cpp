// Moves known numbers of bytes through each interface, into a file named after it.
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "known_answer.h"

int main(int argc, char **argv) {
    static char data[100000];
    if (MODE("many")) {
        for (int i = 0; i < atoi(argv[2]); i++) {
            std::string name = "file-" + std::to_string(i);
            int file = creat(name.c_str(), 0600);
            CHECK(write(file, data, 10) == 10 && close(file) == 0 && unlink(name.c_str()) == 0);
        }
        return 0;
    }
    int file = open("posix.dat", O_CREAT | O_RDWR, 0600), copy = dup(file), ends[2];
    iovec vectors[2] = {{data, 30}, {data, 70}};
    for (int i = 0; i < 10; i++) CHECK(write(file, data, 1000) == 1000); // posix write
    CHECK(writev(copy, vectors, 2) == 100 && pread(file, data, sizeof data, 100) == 10000);
    close(file), close(copy);
    CHECK(pipe(ends) == 0 && write(ends[1], data, 5) == 5 && read(ends[0], data, 5) == 5);

    FILE *stream = fopen("stdio.dat", "w+");
    for (int i = 0; i < 2000; i++) fprintf(stream, "%4d\n", i);
    fputs("a line\n", stream), fwrite(data, 8, 1000, stream);
    for (int i = 0; i < 5000; i++) fputc('x', stream);
    rewind(stream);
    for (int i = 0, number; i < 2000; i++) CHECK(fscanf(stream, "%d", &number) == 1 && number == i);
    CHECK(fgetc(stream) == '\n' && fgets(data, 99, stream) && fread(data, 1, sizeof data, stream) == 13000);
    fclose(stream);

    std::ofstream("stream.dat").write(data, 50000); // stream write
    std::ifstream("stream.dat").read(data, 50000);
}
