/* Wheels often carry a renamed copy of the runtime, and a kernel is known only to
 * the copy that registered it, so each caller must get its own. */
#include "runtime.h"

#include "worker/interpose.h"

#include <stddef.h>
#include <sys/param.h>

static __attribute__((cold, noinline)) void *find_and_cache(struct cuda_copies *copies,
                                                            const char *name, const char *version,
                                                            const void *caller)
{
    struct interpose_segment segment = interpose_segment_at(caller);
    struct interpose_binding binding = interpose_bind(name, version, &segment);
    void *function = binding.function;
    unsigned index = function && copies->count < CUDA_CALLERS ? copies->count++ : CUDA_CALLERS;
    if (index < CUDA_CALLERS) {
        struct cuda_copy *copy = &copies->callers[index];
        /* Code made at run time is in no library. */
        copy->start = segment.path ? segment.start : (uintptr_t)caller;
        /* The last entry is used for all further callers, so that they do not search at every
         * call. */
        bool serves_all = binding.is_global && index == CUDA_CALLERS - 1;
        copy->size = serves_all ? UINTPTR_MAX : MAX(segment.end - segment.start, 1);
        copy->function = function;
    }
    return function;
}

void *cuda_find(struct cuda_copies *copies, const char *name, const char *version,
                const void *caller)
{
    for (struct cuda_copy *copy = copies->callers; copy < copies->callers + CUDA_CALLERS; copy++) {
        void *function = copy->function;
        if (function && (uintptr_t)caller - copy->start < copy->size) {
            return function;
        }
    }
    return find_and_cache(copies, name, version, caller);
}
