/* Stands between the kernel and the program's signal handlers, where the sampler makes that necessary: for the sample
   signal, and for handlers with SA_ONSTACK (see stacks.h). The program sees the actions that it has set. */
#pragma once
#include "core/base.h"

/* Installs the handler of the sample signal. Returns false if the program has one already. */
bool claim_sample_signal(void);
