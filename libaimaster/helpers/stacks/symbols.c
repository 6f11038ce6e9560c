#include "helpers/stacks/symbols.h"

#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <string.h>

/* From the C++ runtime, whose header is not C. */
char *__cxa_demangle(const char *name, char *buffer, size_t *size, int *status);

/* Drops template arguments and parameters, which run to kilobytes in PyTorch. */
static void shorten(char *name)
{
    static const char anonymous[] = "(anonymous namespace)::";
    char *out = name;
    int depth = 0;
    for (const char *at = name; *at; at++) {
        if (depth == 0 && strncmp(at, anonymous, strlen(anonymous)) == 0) {
            at += strlen(anonymous) - 1;
        } else if (depth == 0 && strncmp(at, "operator", 8) == 0) {
            size_t length = 8 + (strncmp(at + 8, "()", 2) == 0 ? 2 : strspn(at + 8, "<>=-"));
            out = (char *)memmove(out, at, length) + length;
            at += length - 1;
        } else if (*at == '<' || *at == '(') {
            depth++;
        } else if (depth > 0) {
            depth -= *at == '>' || *at == ')';
        } else if (strncmp(at, " const", 6) == 0) {
            at += 5;
        } else {
            *out++ = *at;
        }
    }
    *out = '\0';
    char *clone = strstr(name, " [clone ");
    if (clone) {
        *clone = '\0';
    }
}

static char *readable(const char *symbol)
{
    int status;
    char *name = strncmp(symbol, "_Z", 2) == 0 ? __cxa_demangle(symbol, NULL, NULL, &status) : NULL;
    if (name) {
        shorten(name);
        return name;
    }
    name = alloc_copy(symbol);
    name[strcspn(name, "@")] = '\0';
    return name;
}

static Elf_Scn *find_symbol_table(Elf *elf, GElf_Shdr *header)
{
    Elf_Scn *table = NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr found;
        if (gelf_getshdr(section, &found) &&
            (found.sh_type == SHT_SYMTAB || (found.sh_type == SHT_DYNSYM && !table))) {
            table = section;
            *header = found;
        }
    }
    return table;
}

static size_t first_at_or_after(const struct symbol_request *requests, size_t count,
                                uint64_t address)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (requests[middle].address < address) {
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return low;
}

/* Looks up all addresses in one pass over the symbols. libdw's own look-up makes a pass for each
 * address, and PyTorch has half a million symbols. */
static void scan_symbols(Elf *elf, uint64_t bias, const struct symbol_request *requests,
                         size_t count, const char **names)
{
    GElf_Shdr header = {0};
    Elf_Data *symbols = elf_getdata(find_symbol_table(elf, &header), NULL);
    Elf_Data *strings = elf_getdata(elf_getscn(elf, header.sh_link), NULL);
    if (!symbols || !strings || !strings->d_buf || !strings->d_size ||
        ((const char *)strings->d_buf)[strings->d_size - 1]) {
        return;
    }
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(symbols, i, &symbol); i++) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_name >= strings->d_size) {
            continue;
        }
        uint64_t start = symbol.st_value + bias;
        const char *name = (const char *)strings->d_buf + symbol.st_name;
        for (size_t at = first_at_or_after(requests, count, start);
             at < count && requests[at].address - start < symbol.st_size; at++) {
            /* Among aliases, the public name has the fewest leading underscores. */
            if (!names[at] || strspn(name, "_") < strspn(names[at], "_")) {
                names[at] = name;
            }
        }
    }
}

/* Used only for the program itself. A framework's line tables are huge, and its code is not the
 * user's. */
static void add_source_line(Dwfl_Module *module, const struct symbol_request *request)
{
    int number = 0;
    Dwfl_Line *line = dwfl_module_getsrc(module, request->address);
    const char *source = dwfl_lineinfo(line, NULL, &number, NULL, NULL, NULL);
    if (source && number > 0) {
        free(request->frame->file);
        request->frame->file = alloc_copy(basename(source));
        request->frame->line = number;
    }
}

/* Separate debug files are never looked for: that may go to the network. */
static int find_no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                              const char *file, const char *link, GElf_Word checksum, char **found)
{
    (void)module, (void)data, (void)name, (void)base, (void)file, (void)link, (void)checksum,
        (void)found;
    return -1;
}

/* Resolves the leading requests that are in one file. Returns how many. */
static size_t resolve_module(Dwfl *dwfl, const struct symbol_request *requests, size_t count)
{
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    Dwarf_Addr bias = 0;
    Dwfl_Module *module = dwfl_addrmodule(dwfl, requests->address);
    const char *file = dwfl_module_info(module, NULL, &start, &end, NULL, NULL, NULL, NULL);
    if (!file || requests->address < start || requests->address >= end) {
        requests->frame->function = alloc_copy("?");
        return 1;
    }
    count = first_at_or_after(requests, count, end);
    const char **names = alloc(count * sizeof *names);
    Elf *elf = dwfl_module_getelf(module, &bias);
    if (elf) {
        scan_symbols(elf, bias, requests, count, names);
    }
    const char *slash = strrchr(file, '/');
    file = strncmp(file, "[vdso", 5) == 0 ? "vdso.so" : slash ? slash + 1 : file;
    for (size_t i = 0; i < count; i++) {
        requests[i].frame->file = alloc_copy(file);
        requests[i].frame->function =
            names[i] ? readable(names[i]) : alloc_printf("0x%" PRIx64, requests[i].address - start);
        if (elf && !strstr(file, ".so") && strncmp(file, "python", strlen("python")) != 0) {
            add_source_line(module, &requests[i]);
        }
    }
    free(names);
    return count;
}

static int compare_addresses(const void *a, const void *b)
{
    uint64_t left = ((const struct symbol_request *)a)->address;
    uint64_t right = ((const struct symbol_request *)b)->address;
    return (left > right) - (left < right);
}

void symbols_resolve(int32_t pid, struct symbol_requests *requests)
{
    if (!requests->count) {
        return;
    }
    static const Dwfl_Callbacks callbacks = {.find_elf = dwfl_linux_proc_find_elf,
                                             .find_debuginfo = find_no_debug_file};
    Dwfl *dwfl = dwfl_begin(&callbacks);
    if (!dwfl) {
        return;
    }
    dwfl_linux_proc_report(dwfl, pid);
    dwfl_report_end(dwfl, NULL, NULL);
    qsort(requests->items, requests->count, sizeof *requests->items, compare_addresses);
    for (size_t done = 0; done < requests->count;) {
        done += resolve_module(dwfl, requests->items + done, requests->count - done);
    }
    dwfl_end(dwfl);
}
