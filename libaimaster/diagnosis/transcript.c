#include "diagnosis/transcript.h"

#include <string.h>

#include "base/alloc.h"
#include "diagnosis/conclusion.h"

/* Of a longer line, the start and the end are read: an error may be either. */
enum { LINE_HALF = 4096, LINE_SIZE = 2 * LINE_HALF };

struct transcript {
    const struct death *death;
    struct reading reading;
    uint64_t newlines;
    uint64_t returns; /* before the first newline: they number the lines if none comes */
    size_t size;
    char line[LINE_SIZE + 1];
};

struct transcript *transcript_new(const struct death *death)
{
    struct transcript *transcript = alloc(sizeof *transcript);
    transcript->death = death;
    return transcript;
}

static void note_keywords(const struct keywords *keywords, const struct line *line,
                          struct place place, struct mention *mention)
{
    for (size_t i = 0; i < keywords->count; i++) {
        if (*keywords->items[i] && strcasestr(line->text, keywords->items[i])) {
            mention->keyword = keywords->items[i];
            mention->place = place;
            quote_set(&mention->line, line->number, line->text);
            return;
        }
    }
}

static void end_line(struct transcript *transcript)
{
    size_t size = line_clean(transcript->line, transcript->size);
    transcript->size = 0;
    if (size == 0) {
        return;
    }
    struct reading *reading = &transcript->reading;
    struct line line = {.number = transcript->returns + transcript->newlines + 1,
                        .text = transcript->line,
                        .size = size};
    bool telling = reader_read(&reading->reader, &line);
    struct place place = reading->reader.place;
    note_keywords(&transcript->death->retryable, &line, place,
                  telling ? &reading->retryable.telling : &reading->retryable.noise);
    note_keywords(&transcript->death->fatal, &line, place,
                  telling ? &reading->fatal.telling : &reading->fatal.noise);
}

static void append(struct transcript *transcript, const char *bytes, size_t size)
{
    size_t fits = size < LINE_SIZE - transcript->size ? size : LINE_SIZE - transcript->size;
    memcpy(transcript->line + transcript->size, bytes, fits);
    transcript->size += fits;
    if (fits < size) {
        size_t fresh = size - fits < LINE_HALF ? size - fits : LINE_HALF;
        char *end = transcript->line + LINE_HALF;
        memmove(end, end + fresh, LINE_HALF - fresh);
        memcpy(end + LINE_HALF - fresh, bytes + size - fresh, fresh);
    }
}

/* A progress bar's carriage return ends a line too. */
void transcript_feed(struct transcript *transcript, const char *bytes, size_t size)
{
    const char *newline = NULL;
    while (size > 0) {
        if (!newline || newline < bytes) {
            newline = memchr(bytes, '\n', size);
            newline = newline ? newline : bytes + size;
        }
        const char *carriage_return = memchr(bytes, '\r', (size_t)(newline - bytes));
        size_t length = (size_t)((carriage_return ? carriage_return : newline) - bytes);
        append(transcript, bytes, length);
        if (length == size) {
            return;
        }
        end_line(transcript);
        transcript->returns += carriage_return && transcript->newlines == 0;
        transcript->newlines += !carriage_return;
        bytes += length + 1;
        size -= length + 1;
    }
}

static uint64_t count_byte(const char *bytes, size_t size, char wanted)
{
    enum { STRIDE = 128 }; /* a loop of a fixed length is vectorised */
    uint64_t count = 0;
    size_t at = 0;
    for (; at + STRIDE <= size; at += STRIDE) {
        unsigned char found = 0;
        for (size_t i = 0; i < STRIDE; i++) {
            found += bytes[at + i] == wanted;
        }
        count += found;
    }
    for (; at < size; at++) {
        count += bytes[at] == wanted;
    }
    return count;
}

void transcript_skip(struct transcript *transcript, const char *bytes, size_t size)
{
    transcript->returns += transcript->newlines == 0 ? count_byte(bytes, size, '\r') : 0;
    transcript->newlines += count_byte(bytes, size, '\n');
    transcript->size = 0;
}

void transcript_finish(struct transcript *transcript, struct diagnosis *out,
                       struct grounds *grounds)
{
    end_line(transcript);
    reader_finish(&transcript->reading.reader);
    conclude(&transcript->reading, transcript->death, out, grounds);
    for (size_t i = 0; i < grounds->count && transcript->newlines > 0; i++) {
        uint64_t *number = &grounds->lines[i].number;
        *number = *number > transcript->returns ? *number - transcript->returns : 1;
    }
    free(transcript);
}

void diagnose(const struct death *death, struct diagnosis *out)
{
    struct grounds grounds;
    struct transcript *transcript = transcript_new(death);
    transcript_feed(transcript, death->output, death->output_size);
    transcript_finish(transcript, out, &grounds);
}
