#include "service/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "coordinator/report.h"
#include "service/dlc.h"

#define FORMAT 1
#define SELECT_TICKETS "SELECT id, phase, job, plan FROM jobs "
#define FIELD(name) "json_extract(job, '$." name "')"

/* With an exclusive lock the write-ahead log needs no shared memory, which NFS lacks. */
static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                               "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 200;";

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE jobs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,"
    "                   phase INTEGER NOT NULL, job TEXT NOT NULL, plan TEXT NOT NULL);"
    "CREATE INDEX jobs_by_phase ON jobs (phase);"
    "CREATE TABLE nonces (nonce TEXT PRIMARY KEY, expiry INTEGER NOT NULL) WITHOUT ROWID;"
    "CREATE INDEX nonces_by_expiry ON nonces (expiry);"
    "PRAGMA user_version = 1;"
    "COMMIT;";

#define EQUALS(name) FIELD(name) " = ? COLLATE NOCASE"
#define CONTAINS(name) "instr(lower(" FIELD(name) "), lower(?))"
#define LISTED(name) "instr(',' || replace(?, ' ', '') || ',', ',' || " FIELD(name) " || ',')"

static const struct {
    const char *parameter;
    const char *condition;
} filters[] = {
    {"JobId", EQUALS("JobId")},
    {"JobIds", LISTED("JobId")},
    {"JobType", EQUALS("JobType")},
    {"Status", EQUALS("Status")},
    {"WorkspaceId", EQUALS("WorkspaceId")},
    {"ResourceId", EQUALS("ResourceId")},
    {"ResourceIds", LISTED("ResourceId")},
    {"BusinessUserId", EQUALS("Settings.BusinessUserId")},
    {"Caller", EQUALS("Settings.Caller")},
    {"PipelineId", EQUALS("Settings.PipelineId")},
    {"Accessibility", "ifnull(" FIELD("Accessibility") ", 'PRIVATE') = ? COLLATE NOCASE"},
    {"DisplayName", CONTAINS("DisplayName")},
    {"Description", CONTAINS("Description")},
    {"UserCommandSearch", CONTAINS("UserCommand")},
    {"ReasonSearch", CONTAINS("ReasonMessage")},
    {"StartTime", FIELD("GmtCreateTime") " >= ?"},
    {"EndTime", FIELD("GmtCreateTime") " <= ?"},
    {"Tags", "NOT EXISTS (SELECT key, value FROM json_each(?) EXCEPT"
             "            SELECT key, value FROM json_each(job, '$.Settings.Tags'))"},
};

struct store {
    sqlite3 *database;
    char trouble[256];
};

/* Takes `values`, an array of strings and integers for the statement's parameters. */
static sqlite3_stmt *prepare(struct store *store, const char *sql, json_t *values)
{
    sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(store->database, sql, -1, &statement, NULL) == SQLITE_OK) {
        for (int i = 0; (size_t)i < json_array_size(values); i++) {
            const json_t *value = json_array_get(values, (size_t)i);
            if (json_is_string(value)) {
                /* NOLINTNEXTLINE(performance-no-int-to-ptr): SQLite's own constant */
                sqlite3_bind_text(statement, i + 1, json_string_value(value), -1, SQLITE_TRANSIENT);
            } else {
                sqlite3_bind_int64(statement, i + 1, json_integer_value(value));
            }
        }
    }
    json_decref(values);
    return statement;
}

static bool conclude(struct store *store, sqlite3_stmt *statement, int status)
{
    if (status != SQLITE_DONE) {
        TEXT_COPY(store->trouble, sqlite3_errmsg(store->database));
    }
    sqlite3_finalize(statement);
    return status == SQLITE_DONE;
}

/* For a statement that gives nothing, or one number. */
static bool execute(struct store *store, const char *sql, json_t *values, json_int_t *result)
{
    sqlite3_stmt *statement = prepare(store, sql, values);
    int status;
    while ((status = sqlite3_step(statement)) == SQLITE_ROW && result) {
        *result = sqlite3_column_int64(statement, 0);
    }
    return conclude(store, statement, status);
}

static void mask_field(json_t *object, const char *field)
{
    if (*dlc_text(object, field)) {
        json_object_set_new(object, field, report_string(dlc_text(object, field)));
    }
}

/* These quote the job's output, and the build that stored them may have masked less. */
static void mask_secrets(const struct ticket *ticket)
{
    mask_field(ticket->job, "ReasonMessage");
    json_t *item;
    DLC_EACH (item, json_object_get(ticket->plan, "events")) {
        mask_field(item, "text");
    }
}

static bool fetch(struct store *store, const char *sql, json_t *values, struct tickets *out)
{
    *out = (struct tickets){0};
    sqlite3_stmt *row = prepare(store, sql, values);
    int status;
    while ((status = sqlite3_step(row)) == SQLITE_ROW) {
        struct ticket ticket = {
            .phase = sqlite3_column_int(row, 1),
            .job = json_loads((const char *)sqlite3_column_text(row, 2), 0, NULL),
            .plan = json_loads((const char *)sqlite3_column_text(row, 3), 0, NULL)};
        TEXT_COPY(ticket.id, (const char *)sqlite3_column_text(row, 0));
        mask_secrets(&ticket);
        ARRAY_PUSH(*out, ticket);
    }
    if (status != SQLITE_DONE) {
        tickets_free(out);
    }
    return conclude(store, row, status);
}

void tickets_free(struct tickets *tickets)
{
    ARRAY_EACH (ticket, *tickets) {
        ticket_free(ticket);
    }
    free(tickets->items);
    *tickets = (struct tickets){0};
}

/* Returns why the file cannot be used, or NULL. */
static const char *set_up(struct store *store, const char *path)
{
    /* Jobs' variables may be secrets, and SQLite would let the umask decide. */
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        return strerror(errno);
    }
    close(fd);
    json_int_t format = 0;
    if (sqlite3_open(path, &store->database) != SQLITE_OK ||
        sqlite3_exec(store->database, settings, NULL, NULL, NULL) != SQLITE_OK ||
        !execute(store, "PRAGMA user_version", NULL, &format) ||
        (format == 0 && sqlite3_exec(store->database, schema, NULL, NULL, NULL) != SQLITE_OK)) {
        return sqlite3_errcode(store->database) == SQLITE_BUSY ? "another service has it open"
                                                               : sqlite3_errmsg(store->database);
    }
    return format > FORMAT ? "its format is a newer one" : NULL;
}

struct store *store_open(const char *state_dir, char **error)
{
    struct store *store = alloc(sizeof *store);
    char *path = alloc_printf("%s/service.db", state_dir);
    const char *trouble = set_up(store, path);
    if (trouble) {
        *error = alloc_printf("cannot use %s: %s", path, trouble);
        store_close(store);
    }
    free(path);
    return trouble ? NULL : store;
}

void store_close(struct store *store)
{
    if (store) {
        sqlite3_close(store->database);
        free(store);
    }
}

json_t *store_error(const struct store *store)
{
    return dlc_error(DLC_INTERNAL_ERROR, "the service's database has failed: %s", store->trouble);
}

bool store_save(struct store *store, struct ticket *ticket)
{
    if (ticket->changed) {
        char *job = json_dumps(ticket->job, JSON_COMPACT);
        char *plan = json_dumps(ticket->plan, JSON_COMPACT);
        ticket->changed =
            !execute(store,
                     "INSERT INTO jobs (id, phase, job, plan) VALUES (?1, ?2, ?3, ?4)"
                     " ON CONFLICT (id) DO UPDATE SET phase = ?2, job = ?3, plan = ?4",
                     json_pack("[s i s s]", ticket->id, ticket->phase, job, plan), NULL);
        free(job);
        free(plan);
    }
    return !ticket->changed;
}

bool store_delete(struct store *store, const char *id)
{
    return execute(store, "DELETE FROM jobs WHERE id = ?", json_pack("[s]", id), NULL);
}

bool store_find(struct store *store, const char *id, struct tickets *out)
{
    return fetch(store, SELECT_TICKETS "WHERE id = ?", json_pack("[s]", id), out);
}

bool store_in_phase(struct store *store, enum ticket_phase phase, struct tickets *out)
{
    return fetch(store,
                 SELECT_TICKETS "WHERE phase = ? ORDER BY " FIELD("Priority") " DESC, number",
                 json_pack("[i]", phase), out);
}

bool store_count_unfinished(struct store *store, json_int_t *count)
{
    return execute(store, "SELECT count(*) FROM jobs WHERE phase < ?",
                   json_pack("[i]", TICKET_ENDED), count);
}

/* A new string. What the user has typed goes to `values`, and never into the SQL. */
static char *conditions(const json_t *parameters, json_t *values)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fputs("WHERE 1", out);
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        if (*dlc_text(parameters, filters[i].parameter)) {
            fprintf(out, " AND %s", filters[i].condition);
            json_array_append(values, json_object_get(parameters, filters[i].parameter));
        }
    }
    fclose(out);
    return text;
}

bool store_search(struct store *store, const struct store_search *search, struct tickets *out,
                  json_int_t *total)
{
    json_t *values = json_array();
    char *where = conditions(search->filters, values);
    const char *order = search->ascending ? "ASC" : "DESC";
    char *count = alloc_printf("SELECT count(*) FROM jobs %s", where);
    char *page = alloc_printf(SELECT_TICKETS "%s ORDER BY json_extract(job, ?) %s, number %s"
                                             " LIMIT %lld OFFSET %lld",
                              where, order, order, search->limit, search->offset);
    bool counted = execute(store, count, json_incref(values), total);
    json_array_append_new(values, json_sprintf("$.%s", search->sort_by));
    bool found = counted && fetch(store, page, json_incref(values), out);
    json_decref(values);
    free(where);
    free(count);
    free(page);
    return found;
}

bool store_spend_nonce(struct store *store, const char *nonce, time_t now, time_t expiry,
                       bool *used)
{
    bool kept = execute(store, "DELETE FROM nonces WHERE expiry < ?",
                        json_pack("[I]", (json_int_t)now), NULL) &&
                execute(store, "INSERT OR IGNORE INTO nonces VALUES (?, ?)",
                        json_pack("[o I]", json_string_nocheck(nonce), (json_int_t)expiry), NULL);
    *used = sqlite3_changes(store->database) == 0;
    return kept;
}
