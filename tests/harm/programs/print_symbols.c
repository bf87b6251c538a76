/* Reads lines "NAME VERSION LIBRARY DEFINED_VERSION", where VERSION is "-" for the default one. Prints each NAME and
   VERSION for which the probe's own lookup finds that library's definition. Linked with loader/symbols.c. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "loader/symbols.h"

int main(void) {
    char name[99], version[99], library[99], defined_version[99];
    while (scanf("%98s %98s %98s %98s", name, version, library, defined_version) == 4) {
        void *symbol = find_next_symbol(name, strcmp(version, "-") ? version : NULL);
        if (symbol && symbol == dlvsym(dlopen(library, RTLD_NOW), name, defined_version)) printf("%s %s\n", name, version);
    }
}
