#include <ctype.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "settings/settings.h"
#include "settings/variables.h"
#include "wire/message.h"

/* The files are read again each time the agent registers, so their number and size are limited. */
#define FILES_MAX 32
#define FILE_BYTES_MAX (1 << 20)

/* The characters that can surround a path in a shell command or a flag. */
#define PATH_SEPARATORS " \t\r\n\"'`=,;:&|<>()"

struct settings_reader {
    const struct keys *keys;
    ARRAY(Wire__Setting *) settings;
    ARRAY(char *) texts; /* the command's words and its scripts, which may name variables */
    size_t files;
};

/* Each list starts and ends with a space. */
static const char script_suffixes[] = " .py .sh .bash .zsh .sbatch .slurm .pl .lua .jl .R ";
static const char config_suffixes[] = " .yaml .yml .toml .ini .cfg .conf .gin .jsonnet .env ";
static const char data_suffixes[] = " .log .out .err .csv .tsv .jsonl .pt .pth .ckpt ";

static bool has_suffix(const char *path, const char *suffixes)
{
    const char *dot = strrchr(path, '.');
    const char *found = dot ? strstr(suffixes, dot) : NULL;
    for (; found && found[strlen(dot)] != ' '; found = strstr(found + 1, dot)) {
    }
    return found != NULL;
}

static uint64_t hash(const struct settings_reader *reader, const void *bytes, size_t size)
{
    unsigned char whole[crypto_generichash_BYTES_MIN];
    crypto_generichash(whole, sizeof whole, bytes, size, reader->keys->peer.secret, KEY_SIZE);
    uint64_t start;
    memcpy(&start, whole, sizeof start);
    return start;
}

static void add(struct settings_reader *reader, Wire__Setting__Kind kind, const char *name,
                uint64_t value, bool used)
{
    if (reader->settings.count < SETTINGS_MAX && strlen(name) <= SETTING_NAME_MAX) {
        Wire__Setting *setting = alloc(sizeof *setting);
        wire__setting__init(setting);
        setting->kind = kind;
        setting->name = alloc_copy(name);
        setting->hash = value;
        setting->used = used;
        ARRAY_PUSH(reader->settings, setting);
    }
}

static bool has_file(const struct settings_reader *reader, const char *path)
{
    ARRAY_EACH (setting, reader->settings) {
        if ((*setting)->kind == WIRE__SETTING__KIND__FILE && strcmp((*setting)->name, path) == 0) {
            return true;
        }
    }
    return false;
}

/* Returns the contents as a new string, or NULL unless it is a small regular file. A pipe or a
 * device is never opened. */
static char *read_small_file(const char *path, size_t *size)
{
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size == 0 ||
        file.st_size > FILE_BYTES_MAX) {
        return NULL;
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        return NULL;
    }
    char *bytes = alloc((size_t)file.st_size + 1);
    *size = (size_t)file.st_size;
    bool whole = read(fd, bytes, *size) == file.st_size;
    close(fd);
    if (!whole) {
        free(bytes);
        return NULL;
    }
    return bytes;
}

/* A path that a script names may be one of its outputs. So unless the path is `in_command`, only
 * scripts and config files count. */
static void add_file(struct settings_reader *reader, const char *path, bool in_command)
{
    bool script = has_suffix(path, script_suffixes);
    bool config = has_suffix(path, config_suffixes) || (in_command && has_suffix(path, " .json "));
    bool wanted = script || config || (in_command && !has_suffix(path, data_suffixes));
    size_t size;
    char *bytes = wanted && reader->files < FILES_MAX && !has_file(reader, path)
                      ? read_small_file(path, &size)
                      : NULL;
    if (!bytes) {
        return;
    }
    bool text = strlen(bytes) == size;
    bool local_program = *path != '/' && access(path, X_OK) == 0;
    script |= strncmp(bytes, "#!", 2) == 0;
    if (text || local_program) {
        reader->files++;
        add(reader, WIRE__SETTING__KIND__FILE, path, hash(reader, bytes, size),
            script || config || local_program);
    }
    if (text && (script || config)) {
        ARRAY_PUSH(reader->texts, bytes);
    } else {
        free(bytes);
    }
}

/* The file of `python -m package.module`, if it lies under the working directory. */
static void add_module(struct settings_reader *reader, const char *module)
{
    char *path = alloc_printf("%s.py", module);
    for (size_t i = 0; module[i]; i++) {
        path[i] = (char)(module[i] == '.' ? '/' : module[i]);
    }
    add_file(reader, path, false);
    free(path);
}

static void add_files_named_in(struct settings_reader *reader, const char *text, bool in_command)
{
    char *words = alloc_copy(text);
    const char *before = "";
    char *rest;
    for (const char *word = strtok_r(words, PATH_SEPARATORS, &rest); word;
         before = word, word = strtok_r(NULL, PATH_SEPARATORS, &rest)) {
        if (strcmp(before, "-m") == 0) {
            add_module(reader, word);
        }
        add_file(reader, word, in_command);
    }
    free(words);
}

static void add_command_and_files(struct settings_reader *reader, char *const *command)
{
    uint64_t hashes[2] = {0};
    size_t words = 0;
    for (; command[words]; words++) {
        hashes[1] = hash(reader, command[words], strlen(command[words]));
        hashes[0] = hash(reader, hashes, sizeof hashes);
        ARRAY_PUSH(reader->texts, alloc_copy(command[words]));
    }
    add(reader, WIRE__SETTING__KIND__COMMAND, "", hashes[0], true);
    for (size_t i = 0; i < words; i++) {
        if (i > 0 && strcmp(command[i - 1], "-m") == 0) {
            add_module(reader, command[i]);
        }
        add_file(reader, command[i], true); /* a path may contain a separator */
        add_files_named_in(reader, command[i], true);
    }
    for (size_t i = words; i < reader->texts.count;
         i++) { /* each script that is found adds a text */
        add_files_named_in(reader, reader->texts.items[i], false);
    }
}

static bool is_part_of_a_name(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

static bool is_named_in_texts(const struct settings_reader *reader, const char *name)
{
    ARRAY_EACH (text, reader->texts) {
        for (const char *at = strstr(*text, name); at; at = strstr(at + 1, name)) {
            if ((at == *text || !is_part_of_a_name(at[-1])) &&
                !is_part_of_a_name(at[strlen(name)])) {
                return true;
            }
        }
    }
    return false;
}

static void add_variables(struct settings_reader *reader, bool used)
{
    for (char *const *entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        char *name = alloc_printf("%.*s", equals ? (int)(equals - *entry) : 0, *entry);
        if (*name && !variable_is_incidental(name) &&
            used == (variable_is_hyperparameter(name) || is_named_in_texts(reader, name))) {
            add(reader, WIRE__SETTING__KIND__VARIABLE, name, hash(reader, *entry, strlen(*entry)),
                used);
        }
        free(name);
    }
}

Wire__Settings *settings_read(char *const *command, const struct node_id *node,
                              const struct keys *keys)
{
    struct settings_reader reader = {.keys = keys};
    add_command_and_files(&reader, command);
    char *directory = getcwd(NULL, 0);
    if (directory) {
        add(&reader, WIRE__SETTING__KIND__DIRECTORY, "",
            hash(&reader, directory, strlen(directory)), true);
    }
    free(directory);
    add_variables(&reader, true); /* first, in case there are more than SETTINGS_MAX */
    add_variables(&reader, false);
    ARRAY_EACH (text, reader.texts) {
        free(*text);
    }
    free(reader.texts.items);

    Wire__Settings *settings = alloc(sizeof *settings);
    wire__settings__init(settings);
    settings->node = hash(&reader, node, sizeof *node);
    settings->items = reader.settings.items;
    settings->n_items = reader.settings.count;
    return settings;
}

Wire__Settings *settings_copy(const Wire__Settings *settings)
{
    if (!settings) {
        return NULL;
    }
    uint8_t *packed = alloc(wire__settings__get_packed_size(settings) + 1);
    Wire__Settings *copy =
        wire__settings__unpack(NULL, wire__settings__pack(settings, packed), packed);
    free(packed);
    return copy;
}

void settings_free(Wire__Settings *settings)
{
    wire__settings__free_unpacked(settings, NULL);
}
