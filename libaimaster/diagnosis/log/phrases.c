#include "diagnosis/log/phrases.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "base/alloc.h"
#include "diagnosis/log/signatures.h"

enum { KEY_SIZE = 4, BUCKET_BITS = 12, MAX_GAP = 240 };

struct phrase {
    struct signature_match match;
    unsigned mark;
    uint16_t next; /* in the same bucket, counted from 1 */
};

static ARRAY(struct phrase) phrases;
static uint16_t buckets[1 << BUCKET_BITS];

static char lower(char letter)
{
    return (char)(letter >= 'A' && letter <= 'Z' ? letter + ('a' - 'A') : letter);
}

static bool is_small_letter(char letter)
{
    return letter >= 'a' && letter <= 'z';
}

static uint16_t *bucket_of(const char *text)
{
    uint32_t key;
    memcpy(&key, text, KEY_SIZE);
    return &buckets[((key | 0x20202020U) * 0x9e3779b1U) >> (32 - BUCKET_BITS)];
}

static void index_row(const char *row, const struct signature *signature, unsigned mark)
{
    while (*row) {
        size_t size = strcspn(row, "|");
        assert(strcspn(row, "|*") >= KEY_SIZE);
        uint16_t *bucket = bucket_of(row);
        struct phrase phrase = {{signature, {row, (int)size}}, mark, *bucket};
        ARRAY_PUSH(phrases, phrase);
        *bucket = (uint16_t)phrases.count;
        row += size + (row[size] == '|');
    }
}

static void index_tables(void)
{
    for (size_t i = 0; i < mark_row_count; i++) {
        index_row(mark_rows[i].phrases, NULL, mark_rows[i].mark);
    }
    for (size_t i = 0; i < signature_count; i++) {
        index_row(signatures[i].phrases, &signatures[i], 0);
    }
}

static bool starts_with(const char *text, struct text_span phrase)
{
    const char *want = phrase.start;
    const char *end = want + phrase.size;
    const char *after_star = NULL;
    const char *resume = NULL;
    int gap = 0;
    while (want < end) {
        if (*want == '*') {
            after_star = ++want;
            resume = text;
            gap = 0;
        } else if (lower(*want) == lower(*text)) {
            want++;
            text++;
        } else if (after_star && *text && ++gap < MAX_GAP) {
            want = after_star;
            text = ++resume;
        } else {
            return false;
        }
    }
    return true;
}

static void find_at(const char *text, struct phrase_matches *found)
{
    for (uint16_t next = *bucket_of(text); next; next = phrases.items[next - 1].next) {
        const struct phrase *phrase = &phrases.items[next - 1];
        const struct signature *signature = phrase->match.signature;
        bool is_new = signature ? !found->match.signature || signature < found->match.signature
                                : !(found->marks & phrase->mark);
        if (is_new && starts_with(text, phrase->match.phrase)) {
            found->marks |= phrase->mark;
            if (signature) {
                found->match = phrase->match;
                found->match_at = text;
            }
        }
    }
}

struct phrase_matches phrases_find(const char *text, size_t size)
{
    if (!phrases.count) {
        index_tables();
    }
    struct phrase_matches found = {0};
    for (size_t i = 0; i + KEY_SIZE <= size; i++) {
        /* The bucket comes first: it is nearly always empty, so the branch is predicted. */
        if (!*bucket_of(text + i)) {
            continue;
        }
        if (i == 0 || !is_small_letter(text[i]) || !is_small_letter(lower(text[i - 1]))) {
            find_at(text + i, &found);
        }
    }
    return found;
}
