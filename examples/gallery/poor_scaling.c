/* Every rank builds the whole table. Fixed: each builds its part. Audit it with --ranks. */
#include "gallery.h"

NOINLINE void build_table(void) { spin_ms(is_fixed ? 200.0 / rank_count : 200); }

NOINLINE void solve(void) { spin_ms(120.0 / rank_count); }

int main(int argc, char **argv) {
    initialise(argc, argv);
    build_table();
    solve();
    return MPI_Finalize();
}
