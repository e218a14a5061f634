/* Every kernel as one library, and the loop that calls them. */
#include "adam.c"
#include "formulas.c"
#include "mlp.c"
#include "tensors.c"

/* An idle unit's Adam moments decay into subnormal numbers, on which x86 is many times slower. */
#if defined(__SSE2__)
#define SUBNORMALS_ARE_ZERO 0x8040
#define float_mode __builtin_ia32_stmxcsr
#define set_float_mode __builtin_ia32_ldmxcsr
#else
#define SUBNORMALS_ARE_ZERO 0
#define float_mode() 0
#define set_float_mode(mode) (void)(mode)
#endif

typedef struct {
    void (*kernel)(const void *);
    const void *arguments;
} call;

/* The list ends with a NULL kernel. */
void run(const call *calls) {
    unsigned mode = float_mode();
    set_float_mode(mode | SUBNORMALS_ARE_ZERO);
    for (; calls->kernel; calls++) calls->kernel(calls->arguments);
    set_float_mode(mode);
}
