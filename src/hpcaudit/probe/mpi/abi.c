#include "mpi/abi.h"

#include "loader/resolve.h"

struct mpi_abi mpi;

/* The global scope comes first: a copy relocation may have moved the object into the executable. */
static word resolve_open_mpi_object(const char *name, uintptr_t library) {
    void *object = resolve_global(name);
    return (word)(object ? object : resolve_near(name, library));
}

static struct mpi_abi detect_abi_constants(uintptr_t library) {
    int (*get_abi_version)(int *, int *) = resolve_near("PMPI_Abi_get_version", library), major = 0, minor;
    if (get_abi_version) get_abi_version(&major, &minor);
    if (major > 0) /* libraries with a native ABI report -1 */
        return (struct mpi_abi){
            .family = STANDARD_ABI, .handle_bytes = 8, .status_bytes = 32, .handle_mask = -1, .comm_world = 0x101,
            .byte = 0x247, .no_op = 0x3d, .in_place = 1, .status_ignore = 0, .proc_null = -3, .root = -4,
            .thread_multiple = 4096, .cart = 211, .graph = 212, .dist_graph = 213, .comm_null = 0x100,
        };
    if (resolve_near("ompi_mpi_comm_world", library))
        return (struct mpi_abi){
            .family = OPEN_MPI, .handle_bytes = 8, .status_bytes = 24, .handle_mask = -1,
            .comm_world = resolve_open_mpi_object("ompi_mpi_comm_world", library),
            .comm_null = resolve_open_mpi_object("ompi_mpi_comm_null", library),
            .no_op = resolve_open_mpi_object("ompi_mpi_op_no_op", library), .in_place = 1, .status_ignore = 0,
            .proc_null = -2, .root = -4, .thread_multiple = 3, .cart = 1, .graph = 2, .dist_graph = 3,
        };
    /* mpi.h names the first of these in every library with MPICH's ABI. Guessing would crash any other MPI. */
    if (resolve_near("MPIR_Dup_fn", library) || resolve_near("MPIR_Err_create_code", library))
        return (struct mpi_abi){
            .family = MPICH, .handle_bytes = 4, .status_bytes = 20, .handle_mask = UINT32_MAX,
            .comm_world = 0x44000000, .no_op = 0x5800000e, .in_place = -1, .status_ignore = 1, .proc_null = -1,
            .root = -3, .thread_multiple = 3, .cart = 2, .graph = 1, .dist_graph = 3, .comm_null = 0x04000000,
        };
    return (struct mpi_abi){.family = NO_MPI};
}

void detect_mpi(uintptr_t caller) {
    uintptr_t library = mpi.family ? 0 : (uintptr_t)resolve_anywhere("PMPI_Comm_rank", caller);
    if (!library) return;
    struct mpi_abi abi = detect_abi_constants(library);
#define X(name) if (!(abi.name = resolve_near("PMPI_" #name, library))) return;
    MPI_QUERIES(X)
#undef X
    bool is_standard = abi.family == STANDARD_ABI;
    abi.Type_size = resolve_near(is_standard ? "PMPI_Type_size_c" : "PMPI_Type_size_x", library);
    abi.Get_elements = resolve_near(is_standard ? "PMPI_Get_elements_c" : "PMPI_Get_elements_x", library);
    abi.Group_from_session_pset = resolve_near("PMPI_Group_from_session_pset", library);
    if (abi.Type_size && abi.Get_elements) mpi = abi;
}

uint64_t get_standard_received_bytes(const void *status) {
    int64_t bytes = 0;
    mpi.Get_elements(status, mpi.byte, &bytes);
    return MAX(bytes, 0);
}

bool is_standard_status_cancelled(const void *status) {
    int flag = false;
    QUERY_MPI(Test_cancelled, status, &flag);
    return flag;
}
