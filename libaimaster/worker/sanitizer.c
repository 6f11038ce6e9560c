/* AddressSanitizer ends a program at once if any preload comes before its own
 * runtime, for fear that it replaces malloc. Ours does not. A program's own
 * definition of this function outranks this one. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);

const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
