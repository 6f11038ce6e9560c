/* Diagnoses output of any length as it arrives, in bounded memory. */
#pragma once

#include "diagnosis/diagnosis.h"
#include "diagnosis/fault.h"

/* The lines that a diagnosis rests on, in the order of the log. */
struct grounds {
    struct quote lines[4];
    size_t count;
    struct writer writer;
    const char *keyword; /* the user's, if it decided the verdict */
};

struct transcript;

/* `death` must outlive the transcript. Its output is not read. */
struct transcript *transcript_new(const struct death *death);
void transcript_feed(struct transcript *transcript, const char *bytes, size_t size);

/* Passes over bytes, counting only their lines. */
void transcript_skip(struct transcript *transcript, const char *bytes, size_t size);

/* Frees the transcript. */
void transcript_finish(struct transcript *transcript, struct diagnosis *out,
                       struct grounds *grounds);
