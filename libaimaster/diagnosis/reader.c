#include "diagnosis/reader.h"

#include <string.h>

#include "base/alloc.h"
#include "diagnosis/announcement.h"
#include "diagnosis/status.h"

/* How long a draft waits for its next line, among other ranks' lines. */
enum { LISTEN_LINES = 200 };

static void close_draft(struct reader *reader, struct draft *draft)
{
    const struct fault *fault = draft->state == DRAFT_FREE ? NULL : draft_finish(draft);
    if (fault) {
        suspects_add(&reader->suspects, fault);
    }
}

static struct draft *oldest_draft(struct reader *reader)
{
    struct draft *oldest = NULL;
    for (struct draft *draft = reader->drafts; draft < reader->drafts + reader->draft_count;
         draft++) {
        if (draft->state != DRAFT_FREE &&
            (!oldest || draft->fault.start.line < oldest->fault.start.line)) {
            oldest = draft;
        }
    }
    return oldest;
}

void reader_finish(struct reader *reader)
{
    for (struct draft *draft; (draft = oldest_draft(reader));) {
        close_draft(reader, draft);
    }
    reader->draft_count = 0;
}

/* The newest draft that the line's writer may have started. */
static struct draft *find_draft(struct reader *reader, struct writer writer)
{
    struct draft *found = NULL;
    for (struct draft *draft = reader->drafts; draft < reader->drafts + reader->draft_count;
         draft++) {
        if (draft->state != DRAFT_FREE && !writers_differ(draft->fault.writer, writer) &&
            (!found || draft->fault.end.line > found->fault.end.line)) {
            found = draft;
        }
    }
    return found;
}

static struct draft *new_draft(struct reader *reader, struct draft *previous)
{
    /* An unlabelled traceback that is under way may be another process's. */
    if (previous && previous->state != DRAFT_FRAMES) {
        close_draft(reader, previous);
    }
    for (size_t i = 0; i < reader->draft_count; i++) {
        if (reader->drafts[i].state == DRAFT_FREE) {
            return &reader->drafts[i];
        }
    }
    if (reader->draft_count < COUNT_OF(reader->drafts)) {
        return &reader->drafts[reader->draft_count++];
    }
    struct draft *oldest = oldest_draft(reader);
    close_draft(reader, oldest);
    return oldest;
}

static void start_traceback(struct reader *reader, struct draft *draft, const struct line *line)
{
    /* A data loader and Paddle put the real traceback in the message. */
    bool is_inner = strstr(line->body, "Original Traceback") || strstr(line->body, "C++ Traceback");
    bool continues =
        draft && (draft->state == DRAFT_CHAINED || (draft->state == DRAFT_MESSAGE && is_inner));
    enum certainty certainty = line->from_hook ? CERTAINTY_FINAL : CERTAINTY_LOGGED;
    if (!continues && reader->herald == HERALD_IGNORED) {
        certainty = CERTAINTY_HANDLED;
    }
    draft = continues ? draft : new_draft(reader, draft);
    draft_start_traceback(draft, line, reader->place, certainty);
    draft->fault.introduced = !continues && reader->herald != HERALD_NONE;
    draft->warned =
        !continues && (reader->herald == HERALD_WARNING || line->level == LEVEL_WARNING);
}

static struct fault new_fault(const struct reader *reader, const struct line *line,
                              enum certainty certainty)
{
    return (struct fault){.certainty = certainty,
                          .writer = line->writer,
                          .start = reader->place,
                          .end = reader->place};
}

static void open_draft(struct reader *reader, struct draft *previous, const struct fault *fault,
                       enum draft_state state)
{
    struct draft *draft = new_draft(reader, previous);
    draft->state = state;
    draft->fault = *fault;
    draft->earlier.certainty = CERTAINTY_ABSENT;
    draft->message_lines = 0;
}

static bool read_report(struct reader *reader, struct draft *draft, const struct line *line)
{
    static struct pattern summary = {.source = "^ *(?:rank +: (\\d+)|exitcode +:)"};
    bool in_summary = pattern_find(&summary, line->body);
    if (in_summary && pattern_group(&summary, 1).start) {
        reader->summary_rank = pattern_number(&summary, 1, -1) + 1;
        return true;
    }
    int rank = in_summary ? reader->summary_rank - 1 : line->writer.rank;
    int status = status_reported(line->body, &rank);
    if (!status) {
        return false;
    }
    struct fault fault = new_fault(reader, line, in_summary ? CERTAINTY_FINAL : CERTAINTY_UNCAUGHT);
    fault.status = status;
    fault.writer.rank = rank;
    quote_set(&fault.headline, line->number, line->body);
    reader->suspects.merged |= rank != line->writer.rank || !status_signal(status);
    if (strstr(line->body, "Fatal Python error")) {
        open_draft(reader, draft, &fault, DRAFT_STACK);
    } else {
        suspects_add(&reader->suspects, &fault);
    }
    return true;
}

static unsigned traits_of(const struct line *line)
{
    const struct signature *signature = line->found.match.signature;
    return signature ? signature->traits : TRAIT_WORDING;
}

static bool is_echo(const struct line *line)
{
    const struct signature *signature = line->found.match.signature;
    return signature && signature->meaning.blame == BLAME_VICTIM;
}

/* An exception whose traceback is lost, or an error that is known to be a death. */
static bool read_death(struct reader *reader, struct draft *draft, const struct line *line)
{
    unsigned marks = line->found.marks;
    const char *exception = marks & MARK_TROUBLE ? draft_find_exception(line) : NULL;
    bool deadly =
        (marks & MARK_DEATH) || line->level == LEVEL_FATAL || (traits_of(line) & TRAIT_DEADLY);
    if (!exception && !deadly) {
        return false;
    }
    bool is_final = exception ? line->from_hook : true;
    struct fault fault = new_fault(reader, line, is_final ? CERTAINTY_FINAL : CERTAINTY_LOGGED);
    if (exception) {
        fault_name_exception(&fault, line, exception);
        if (fault.exception == EXCEPTION_GENERAL && (marks & MARK_STATUS)) {
            fault.status = status_reported(exception, &fault.writer.rank);
        }
    } else {
        const char *what = strstr(line->body, "what():");
        fault_name(&fault, line, what ? what + strlen("what():") : line->body);
        if (!fault.match.signature && fault.meaning.verdict == VERDICT_UNKNOWN) {
            fault.meaning.category = CATEGORY_CRASH;
        }
    }
    open_draft(reader, draft, &fault, DRAFT_MESSAGE);
    return true;
}

/* "error rate 0.08" and "0 failures" are measurements, as is all else beside a loss. */
static bool reads_like_error(const struct line *line)
{
    static struct pattern trouble = {
        .source = "(?i)(?<![\\w-])(?<!\\b0 )(?<!no )(?:\\w*error(?![\\w-]| rate|[ :=]+\\d*\\.\\d)|"
                  "exception|fail(?:ed|ure)?(?![\\w-]|[:=] ?0)|fatal|panic|abort(?:ed|ing)?\\b|"
                  "cannot|can't|could not|couldn't|unable to|invalid|denied|not found|assertion)"};
    static struct pattern metric = {.source = "(?i)loss['\"]?[ :=]+-?\\d|\\d ?(?:it/s|s/it)"};
    return line->level >= LEVEL_ERROR || !(traits_of(line) & TRAIT_WORDING) ||
           ((line->found.marks & MARK_TROUBLE) && pattern_find(&trouble, line->body) &&
            !pattern_find(&metric, line->body));
}

static void add_line(struct reader *reader, const struct line *line, enum certainty certainty)
{
    struct fault fault = new_fault(reader, line, certainty);
    const char *nccl = line->found.marks & MARK_NCCL ? strstr(line->body, "NCCL WARN") : NULL;
    fault_name(&fault, line, nccl ? nccl : line->body);
    suspects_add(&reader->suspects, &fault);
}

static void count_ordinary(struct reader *reader, const struct line *line)
{
    reader->place.ordinary++;
    if (!line_shows_progress(line)) {
        return;
    }
    reader->place.progress++;
    if (reader->place.progress == reader->restart_after) {
        reader_finish(reader);
        reader->suspects =
            (struct suspects){.merged = true, .announced = reader->suspects.announced};
    }
    for (size_t i = 0; i < reader->draft_count; i++) {
        struct draft *draft = &reader->drafts[i];
        if (draft->state == DRAFT_MESSAGE &&
            reader->place.progress - draft->fault.end.progress >= SURVIVED_PROGRESS) {
            draft->state = DRAFT_RESTING;
        }
    }
}

/* Rules, native frames and the like have no words. */
static bool is_decoration(const char *body)
{
    static struct pattern decoration = {.source = "^(?:[^A-Za-z\\d\\x80-\\xff]*$|\\s|\\S+ "
                                                  "?\\[0x\\w+\\]$|#\\d+ |Failures:$|\\S+ FAILED$)"};
    return pattern_find(&decoration, body);
}

/* "Retrying" right after a traceback shows that it was caught. */
static void note_handled(const struct reader *reader, struct draft *draft)
{
    if (draft && draft->fault.certainty < CERTAINTY_FINAL &&
        draft->fault.end.ordinary == reader->place.ordinary) {
        draft->fault.certainty = CERTAINTY_HANDLED;
    }
}

static bool read_plain(struct reader *reader, struct draft *draft, const struct line *line)
{
    unsigned marks = line->found.marks;
    bool quiet = line->level == LEVEL_WARNING && !(marks & MARK_NCCL);
    /* It counts if nothing else does, and is no sign of life. */
    if (quiet && is_echo(line)) {
        add_line(reader, line, CERTAINTY_HANDLED);
        return false;
    }
    if ((marks & MARK_STATUS) && !(marks & MARK_DEATH) && !(traits_of(line) & TRAIT_DEADLY) &&
        read_report(reader, draft, line)) {
        return true;
    }
    if ((marks & MARK_NOISE) && !(marks & MARK_DEATH) && !(traits_of(line) & TRAIT_DEADLY)) {
        return false;
    }
    if ((marks & MARK_HANDLED) && !(marks & MARK_DEATH) && !draft_find_exception(line)) {
        note_handled(reader, draft);
        count_ordinary(reader, line);
        if (!quiet && !(traits_of(line) & TRAIT_WORDING)) {
            add_line(reader, line, CERTAINTY_HANDLED);
        }
        return true;
    }
    if (!quiet && read_death(reader, draft, line)) {
        return true;
    }
    bool named = !(traits_of(line) & TRAIT_WORDING);
    if (!named && !(marks & MARK_PROGRESS) && is_decoration(line->body)) {
        return *line->body == ' ' || *line->body == '\t';
    }
    if (!quiet && reads_like_error(line)) {
        reader->place.ordinary += !named;
        add_line(reader, line, CERTAINTY_LOGGED);
    } else {
        count_ordinary(reader, line);
    }
    return true;
}

static bool read_parsed(struct reader *reader, const struct line *line)
{
    unsigned marks = line->found.marks;
    struct draft *draft = find_draft(reader, line->writer);
    if (marks & MARK_RESTART) {
        reader->restart_after = reader->place.progress + SURVIVED_PROGRESS;
    }
    reader->suspects.forced |= (marks & MARK_FORCED) != 0;
    if (marks & MARK_TRACEBACK) {
        start_traceback(reader, draft, line);
        return true;
    }
    bool is_noise = (marks & MARK_NOISE) && draft && draft->state != DRAFT_FRAMES;
    if (draft && !is_noise && draft_take(draft, line, reader->place)) {
        return true;
    }
    return read_plain(reader, draft, line);
}

/* Most lines of a long log have nothing to do with errors, and need no pattern. */
static bool is_routine(const struct reader *reader, const struct line *line)
{
    return reader->place.line > reader->listen_until && (traits_of(line) & TRAIT_WORDING) &&
           !(line->found.marks & ~(unsigned)(MARK_PROGRESS | MARK_WARNING));
}

static bool is_plain_noise(const struct reader *reader, const struct line *line)
{
    unsigned telling = MARK_TRACEBACK | MARK_DEATH | MARK_STATUS | MARK_RESTART | MARK_FORCED;
    return reader->place.line > reader->listen_until && (line->found.marks & MARK_NOISE) &&
           !(line->found.marks & telling) && !(traits_of(line) & TRAIT_DEADLY);
}

static enum herald herald_of(const struct line *line)
{
    unsigned marks = line->found.marks;
    if (marks & MARK_IGNORED) {
        return HERALD_IGNORED;
    }
    if ((marks & MARK_HANDLED) || (line->level == LEVEL_WARNING && (marks & MARK_TROUBLE))) {
        return HERALD_WARNING;
    }
    return line->level == LEVEL_ERROR ? HERALD_ERROR : HERALD_NONE;
}

/* An incident settles all that came before it. */
static bool read_incident(struct reader *reader, const struct line *line)
{
    struct fault fault;
    reader_finish(reader);
    if (!announcement_read(line, &reader->suspects, reader->place, &fault)) {
        return false;
    }
    reader->suspects = (struct suspects){.merged = true, .announced = fault};
    return true;
}

static bool read_line(struct reader *reader, struct line *line)
{
    line->found = phrases_find(line->text, line->size);
    if ((line->found.marks & MARK_INCIDENT) && read_incident(reader, line)) {
        return true;
    }
    /* The survivors' last steps were no recovery. */
    if (line->found.marks & MARK_JOB_FAILED) {
        reader->suspects.announced.end = reader->place;
    }
    if (is_plain_noise(reader, line)) {
        return false;
    }
    if (is_routine(reader, line)) {
        reader->herald = HERALD_NONE;
        count_ordinary(reader, line);
        return true;
    }
    line_parse(line);
    if (!*line->body && !(line->found.marks & MARK_PROGRESS)) {
        return false;
    }
    if (!*line->body) {
        count_ordinary(reader, line);
        return true;
    }
    bool counts = read_parsed(reader, line);
    for (size_t i = 0; i < reader->draft_count; i++) {
        if (reader->drafts[i].fault.end.line == reader->place.line) {
            reader->listen_until = reader->place.line + LISTEN_LINES;
        }
    }
    reader->herald = counts ? herald_of(line) : HERALD_NONE;
    return counts;
}

bool reader_read(struct reader *reader, struct line *line)
{
    reader->place.line++;
    bool telling = read_line(reader, line);
    if (telling) {
        reader->place.telling = reader->place.line;
    }
    return telling;
}
