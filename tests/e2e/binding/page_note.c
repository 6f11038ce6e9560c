/* Lets programs/notes.py read its own page without repeating the layout. */
#include "worker/page.h"

#include <inttypes.h>
#include <stdio.h>

void page_note(const char *where, const struct page *page);

/* Prints the step, and each open section with its timeout in seconds. */
void page_note(const char *where, const struct page *page)
{
    printf("note %s: %" PRIu64, where, page->step);
    for (size_t i = 0; i < PAGE_SECTIONS; i++) {
        const struct page_section *section = &page->sections[i];
        if (section->order) {
            printf(" %s=%" PRIu64, section->name, section->timeout_ms / 1000);
        }
    }
    putchar('\n');
    fflush(stdout);
}
